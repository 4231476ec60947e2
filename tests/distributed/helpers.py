"""The table and the clusters that the cluster tests share."""

import logging

import numpy as np
import pandas as pd
from distributed import LocalCluster


def make_frame(n_rows, seed=0):
    """The label is "rare" exactly where the site is "east", which is 5% of the rows."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    frame["site"] = rng.choice(["north", "south", "east"], n_rows, p=[0.5, 0.45, 0.05])
    signal = frame["a"] + frame["b"] * (frame["site"] == "north") + 0.3 * rng.normal(size=n_rows)
    frame.loc[::11, "c"] = np.nan
    return frame.assign(y=np.where(frame["site"] == "east", "rare", np.where(signal > 0, "up", "down")))


FRAME, TEST_FRAME = make_frame(6000), make_frame(3000, seed=1)
X, Y = FRAME.drop(columns="y"), FRAME["y"]


def assert_same_trees(model, expected):
    assert model.schema_ == expected.schema_
    assert [a.tobytes() for a in model.forest_.arrays] == [a.tobytes() for a in expected.forest_.arrays]


def create_cluster(worker_count, **options):
    """Return a cluster on loopback."""
    defaults = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "threads_per_worker": 1,
    }
    return LocalCluster(n_workers=worker_count, silence_logs=logging.CRITICAL, **defaults | options)
