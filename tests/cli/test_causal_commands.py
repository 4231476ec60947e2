import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.estimators.causal import CausalForest

FIT = "fit campaign.csv --target spend --treatment offer --trees 200 -o campaign.tanoak"


def make_campaign(row_count, seed):
    """The effect is 3 in the north and 1 in the south, and older customers get more coupons."""
    rng = np.random.default_rng(seed)
    age, region = rng.uniform(18, 80, row_count).round(1), rng.choice(["north", "south"], row_count)
    is_treated = rng.random(row_count) < np.where(age > 50, 0.7, 0.3)
    spend = age / 10 + is_treated * np.where(region == "north", 3, 1) + rng.normal(size=row_count)
    offer = np.where(is_treated, "coupon", "none")
    return pd.DataFrame({"age": age, "region": region, "offer": offer, "spend": spend.round(3)})


@pytest.fixture
def campaign(cli):
    frame = make_campaign(1000, 0)
    frame.to_csv("campaign.csv", index=False)
    return frame


def test_fit_adjusts_for_confounding_and_evaluate_and_inspect_repeat_it(cli, campaign):
    result, means = cli.get_json(FIT), campaign.groupby("offer")["spend"].mean()
    average = result["average_effect"]
    assert average["lower"] < 2 < average["upper"] < result["unadjusted_effect"]
    assert result["unadjusted_effect"] == pytest.approx(means["coupon"] - means["none"])
    repeated = cli.get_json("evaluate campaign.tanoak campaign.csv")
    assert (repeated["average_effect"], repeated["effect_groups"]) == (average, [])
    assert f"Average effect: {average['estimate']:.4f}" in cli.run_command("inspect campaign.tanoak")
    assert "'offer' being 'coupon' instead of 'none' on 'spend'" in cli.stdout


def test_new_rows_get_effects_that_their_outcomes_confirm(cli, campaign):
    cli.run_command(FIT)
    test = make_campaign(600, 1)
    pd.concat([test, campaign[:100]]).to_csv("test.csv", index=False)
    result = cli.get_json("evaluate campaign.tanoak test.csv")
    lowest, *_, highest = result["effect_groups"]
    assert result["rows"] == 600 and lowest["upper"] < 2 < highest["lower"]
    test[["region", "age"]].to_csv("new.csv", index=False)
    cli.run_command("predict campaign.tanoak new.csv --interval 0.8 -o out.csv")
    output = pd.read_csv("out.csv")
    assert output.groupby("region")["effect"].mean().tolist() == pytest.approx([3, 1], abs=0.3)
    expected = tanoak.load("campaign.tanoak").predict_interval(test, 0.8)
    np.testing.assert_allclose(output[["lower", "upper"]], expected)


def test_a_model_from_python_keeps_its_own_label_order(cli, campaign):
    offer = campaign.offer.astype(pd.CategoricalDtype(["coupon", "none"], ordered=True))
    forest = CausalForest(100, random_state=0).fit(campaign[["age", "region"]], offer, campaign.spend)
    tanoak.save(forest, "campaign.tanoak")
    result = cli.get_json("evaluate campaign.tanoak campaign.csv --target spend --treatment offer")
    assert result["method"] == "out_of_bag"
    assert (
        result["average_effect"]["estimate"] == pytest.approx(forest.average_effect_)
        and forest.average_effect_ < 0
    )


def test_rows_in_time_order_get_wider_intervals_under_drift(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=900), "offer": rng.integers(0, 2, 30).repeat(30)})
    frame["spend"] = rng.normal(size=30).repeat(30) + rng.normal(size=900) / 3
    frame.to_csv("campaign.csv", index=False)
    ordered, independent = (cli.get_json(FIT, "--time", time)["average_effect"] for time in ("rows", "none"))
    assert ordered["standard_error"] > 3 * independent["standard_error"]


@pytest.mark.filterwarnings("always:Poor overlap")
def test_poor_overlap_is_reported(cli, campaign):
    campaign.loc[campaign["age"] > 60, "offer"] = "coupon"
    campaign.to_csv("campaign.csv", index=False)
    assert "Overlap-weighted average" in cli.run_command(FIT) and "Poor overlap" in cli.stderr
    assert "estimate_average_effect" not in cli.stderr


def test_unsupported_options_are_refused_by_name(cli, campaign):
    cli.run_command(FIT)
    for command, message in {
        f"{FIT} --no-bootstrap": "--no-bootstrap does not apply to CausalForest",
        f"{FIT} --quantiles": "--quantiles cannot be combined with --treatment",
        "predict campaign.tanoak campaign.csv --at 3 -o out.csv": "--at 3 requires a survival model",
        "compare campaign.csv --target spend --treatment offer": "--treatment offer applies only to",
    }.items():
        assert message in cli.get_error(command)
