import numpy as np
import openpyxl
import pandas as pd
import pytest

from tanoak import read_table
from tanoak.tables._readers import delimited

NUMERIC = ["load", "temp", "coal"]


def create_frame(row_count=60, group_size=20):
    rng = np.random.default_rng(row_count)
    frame = pd.DataFrame(
        rng.uniform([100, 500, 40], [250, 540, 99], (row_count, 3)).round(2), columns=NUMERIC
    )
    frame.insert(0, "mill", [f"M{index // group_size}" for index in range(row_count)])
    return frame


def summarize_rows(frame, statistic, label="Yhteensä"):
    return pd.DataFrame([{"mill": label, **frame[NUMERIC].agg(statistic).round(2)}])


def insert_subtotals(frame, statistic="sum", is_above=False):
    parts = []
    for mill, group in frame.groupby("mill", sort=False):
        parts += [group, summarize_rows(group, statistic, f"{mill} 小计")][:: -1 if is_above else 1]
    return pd.concat(parts)


def read_loads(reader, *parts, **csv_options):
    return reader.read_columns(pd.concat(parts).to_csv(index=False, **csv_options))["load"]


@pytest.mark.parametrize("label", ["Итого", "M1", None])
@pytest.mark.parametrize("statistics", [["sum"], ["mean"], ["sum", "mean", "std"]], ids=str)
def test_closing_statistics_are_skipped_whatever_their_label(reader, statistics, label):
    frame = create_frame()
    footer = [summarize_rows(frame, statistic, label) for statistic in statistics]
    assert read_loads(reader, frame, *footer) == list(frame["load"])
    assert f"summaries of the data rows (--keep-totals overrides): {len(statistics)} " in reader.warning_text


@pytest.mark.parametrize("statistics", [["min", "max"], ["count", "mean", "std", "median", "skew"]], ids=str)
def test_other_labelled_statistics_are_skipped(reader, statistics):
    frame = create_frame(200)
    footer = [summarize_rows(frame, statistic, statistic) for statistic in statistics]
    assert read_loads(reader, frame, *footer) == list(frame["load"])


@pytest.mark.parametrize("temp", [None, 520.0])
def test_a_total_may_have_a_blank_or_unrelated_field(reader, temp):
    frame = create_frame()
    assert read_loads(reader, frame, summarize_rows(frame, "sum").assign(temp=temp)) == list(frame["load"])


def test_a_total_of_formatted_numbers_is_skipped(reader):
    frame = create_frame()
    options = {"sep": ";", "float_format": lambda value: f"{value:_.1f} t".translate({46: ",", 95: "."})}
    assert len(read_loads(reader, frame, summarize_rows(frame, "sum"), **options)) == 60


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize(("statistic", "group_size"), [("sum", 20), ("sum", 3), ("mean", 20)])
def test_subtotals_and_the_grand_total_are_skipped(reader, statistic, group_size, is_above):
    frame = create_frame(group_size=group_size)
    parts = insert_subtotals(frame, statistic, is_above), summarize_rows(frame, statistic)
    assert read_loads(reader, *parts) == list(frame["load"])


def test_nested_subtotals_and_groups_of_one_row_are_skipped(reader):
    frame = create_frame(group_size=10)
    frame.loc[[0, 29], "mill"] = "first", "single"
    parts = [
        part
        for half in (frame[:30], frame[30:])
        for part in (insert_subtotals(half), summarize_rows(half, "sum"))
    ]
    assert read_loads(reader, *parts, summarize_rows(frame, "sum")) == list(frame["load"])


def test_rows_that_were_appended_below_a_total_are_data(reader):
    frame = create_frame()
    assert read_loads(reader, frame[:57], summarize_rows(frame[:57], "sum"), frame[57:]) == list(
        frame["load"]
    )


@pytest.mark.parametrize("block_size", [500, 9000])
def test_groups_may_span_batches(reader, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
    frame = create_frame(2000, 700)
    assert read_loads(reader, insert_subtotals(frame), summarize_rows(frame, "sum")) == list(frame["load"])


@pytest.mark.parametrize("total", ["=SUM(B2:B61)", None], ids=["formula without a value", "value"])
def test_a_sheet_total_is_skipped(reader, tmp_path, total):
    frame, workbook = create_frame(), openpyxl.Workbook()
    footer = ["Σύνολο", *([total] * 3 if total else frame[NUMERIC].sum())]
    for row in [list(frame), *frame.to_numpy().tolist(), footer]:
        workbook.active.append(row)
    workbook.save(tmp_path / "log.xlsx")
    assert reader.read_columns(tmp_path / "log.xlsx")["load"] == list(frame["load"])


@pytest.mark.parametrize(
    ("label", "factor", "row_count"), [("M1", 1.01, 61), ("Total", 1.04, 60), ("Total", 1.07, 61)]
)
def test_only_a_labelled_total_may_be_slightly_stale(reader, label, factor, row_count):
    frame = create_frame()
    total = summarize_rows(frame, lambda column: factor * column.to_numpy().sum(), label)
    assert len(read_loads(reader, frame, total)) == row_count


def test_a_label_alone_does_not_make_a_summary(reader):
    frame = create_frame()
    frame.loc[59, "mill"] = "Total"
    assert (read_loads(reader, frame), reader.warning_text) == (list(frame["load"]), "")


NEAR_MISSES = {
    "doubling": [[2**index, 3 * 2**index] for index in [0, *range(20)]],
    "halving": [[2**-index, 100 * 2**-index] for index in range(10)],
    "grid": [[round(index / 47, 6), 0.41] for index in range(1, 30)],
    "constant": [[5.25, 731.5]] * 30,
    "round amounts": [[500, 1500], [1500, 2500], [2000, 4000], [3500, 500], [1000, 3000]],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_regular_sequences_are_data(reader, name):
    frame = pd.DataFrame(NEAR_MISSES[name], columns=["load", "cost"])
    assert len(read_loads(reader, frame)) == len(frame)


def test_small_counts_are_data_although_many_rows_add_up(reader):
    rng = np.random.default_rng(0)
    for row_count in [8, 30, 300] * 15:
        frame = pd.DataFrame(rng.poisson(1.5, (row_count, 3)), columns=NUMERIC)
        frame["mill"] = [f"M{code}" for code in rng.geometric(0.4, row_count)]
        assert len(read_loads(reader, frame)) == row_count


def test_rows_that_were_imputed_with_the_mean_are_data(reader):
    frame = create_frame(400)
    frame.loc[9::10, NUMERIC] = np.nan
    assert len(read_loads(reader, frame.fillna(frame[NUMERIC].mean().round(2)))) == 400


@pytest.mark.filterwarnings("ignore::tanoak.tables.options.TableWarning")
@pytest.mark.parametrize(("name", "method"), [("table.csv", "to_csv"), ("table.xlsx", "to_excel")])
def test_keep_totals_reads_summary_rows_as_data(tmp_path, name, method):
    frame = create_frame()
    getattr(pd.concat([frame, summarize_rows(frame, "sum")]), method)(tmp_path / name, index=False)
    assert len(read_table(tmp_path / name)) == len(frame)
    assert len(read_table(tmp_path / name, keep_totals=True)) == len(frame) + 1


@pytest.mark.parametrize("row_count", [30, 3000, 30_000])
@pytest.mark.parametrize("step", [1, 10, 0.25])
def test_a_counter_is_no_evidence_of_a_sum(reader, row_count, step):
    frame = pd.DataFrame(
        {"number": np.arange(1, row_count + 1) * step, "load": create_frame(row_count)["load"]}
    )
    assert read_loads(reader, frame) == list(frame["load"])


def test_a_numbered_row_needs_more_than_a_label_and_a_near_sum(reader):
    frame = create_frame(80)
    frame.loc[30] = ["a much longer name", *(frame[NUMERIC][:30].sum() * 1.02).round(2)]
    frame = frame[["mill", "load", "coal"]]
    assert len(read_loads(reader, frame)) == 79
    assert len(read_loads(reader, frame.reset_index())) == 80


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_subtotals_are_skipped_although_they_were_numbered_later(reader, statistic):
    frame = create_frame()
    numbered = insert_subtotals(frame, statistic).reset_index(drop=True).reset_index()
    assert read_loads(reader, numbered) == list(frame["load"])
