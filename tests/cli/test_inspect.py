import tanoak


def test_inspect_reports_parsed_column_types_and_ranges(cli, plant):
    columns = cli.get_json("inspect plant.csv")["columns"]
    assert [(column["kind"], column["identifier"]) for column in columns[:4]] == [
        ("date", False),
        ("text", True),
        ("text", False),
        ("number", False),
    ]
    assert columns[3]["max"] == plant["Load"].max()
    assert "2024-03-08 00:00:00 to 2024-03-17 23:00:00" in cli.run_command("inspect plant.csv")


def test_inspect_reports_model_features_parameters_and_rules(cli, iris):
    description = cli.get_json("inspect iris.tanoak --tree 2 --depth 0")
    assert [column["name"] for column in description["columns"]] == list(iris)[:4]
    assert (description["target"], description["settings"]["n_estimators"]) == ("species", 30)
    assert description["rules"] == tanoak.load("iris.tanoak").estimators_[1].rules().split("\n")
