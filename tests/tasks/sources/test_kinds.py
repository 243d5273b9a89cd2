from deepglo.tasks.sources import covariate_kinds, sales_deliveries
from tests.reading import read, settings_for


def write(root, *files):
    for day, values in enumerate(files, 1):
        lines = "".join(f"A,2024-01-0{day},1,{value}\n" for value in values)
        (root / f"{day}.csv").write_text(f"sku,date,units,x\n{lines}")


def kinds(root, stored=None, **sales):
    settings = settings_for(source=".", known=["x"], **sales)
    return covariate_kinds(sales_deliveries(settings, root), settings, stored)


def test_a_code_is_text_in_every_file_though_most_hold_only_zero(tmp_path):
    write(tmp_path, ["0"] * 500, ["0", "a", ""])
    assert read(tmp_path, source=".", known=["x"]).table["x"].dropna().tolist() == ["0"] * 501 + ["a"]


def test_one_typing_error_does_not_turn_numbers_into_text(tmp_path):
    write(tmp_path, ["abc"], ["0", "1", "n/a", "#N/A"])
    assert kinds(tmp_path) == {"x": "number"}


def test_settings_decide_before_what_is_stored_and_that_before_the_data(tmp_path):
    write(tmp_path, ["a", "b"])
    assert kinds(tmp_path, {"x": "number"}) == {"x": "number"}
    assert kinds(tmp_path, {"x": "number"}, text=["x"]) == {"x": "text"}
    assert kinds(tmp_path, price="x") == {"x": "number"}


def test_a_column_that_is_blank_so_far_stays_undecided(tmp_path):
    write(tmp_path, ["", ""])
    assert kinds(tmp_path) == {}
