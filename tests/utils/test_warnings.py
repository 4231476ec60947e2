import pandas as pd
import pytest

import tanoak


def test_a_warning_from_nested_calls_is_attributed_to_the_calling_file():
    model = tanoak.DecisionTreeRegressor().fit(pd.DataFrame({"x": [0.0, 1.0]}), [0, 1])
    with pytest.warns(UserWarning, match="names") as records:
        model.predict([[0.0]])
    assert [record.filename for record in records] == [__file__]
