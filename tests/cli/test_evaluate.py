from sklearn import metrics

import tanoak


def test_evaluate_matches_scikit_learn_classification_metrics(cli, iris):
    modified = iris.assign(species=iris["species"].shift(7, fill_value="virginica"))
    modified["sepal length (cm)"] += 0.01
    modified.assign(species=modified["species"].str.upper()).to_csv("modified.csv", index=False)
    y_pred = tanoak.load("iris.tanoak").predict(modified)
    result = cli.get_json("evaluate iris.tanoak modified.csv")
    assert result["confusion"] == metrics.confusion_matrix(modified["species"], y_pred).tolist()
    assert result["notes"] == []
    text = cli.run_command("evaluate iris.tanoak modified.csv")
    assert f"accuracy {metrics.accuracy_score(modified['species'], y_pred):.4f}" in text
    assert all(expected in text for expected in ("AUC", "micro", "macro", "Confusion matrix"))


def test_evaluate_counts_zeros_excluded_from_mape(cli, plant):
    plant.loc[:2, "Coal flow"] = 0
    plant.to_csv("t.csv", index=False)
    cli.run_command("fit t.csv --target 5 --trees 20 -o m.tanoak")
    assert "excluding 3 rows whose true value is 0" in cli.run_command("evaluate m.tanoak t.csv")


def test_evaluate_warns_about_the_training_file(cli, plant):
    cli.run_command("fit plant.csv --target 5 --trees 20 -o m.tanoak")
    assert "fitted on these rows" in cli.run_command("evaluate m.tanoak plant.csv")
