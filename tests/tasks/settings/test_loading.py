import pytest

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings import load_settings

SALES = '[sales]\nsource = "sales.csv"\nkeys = ["store", "sku"]\ndate = "date"\n'
WHOLE = SALES + 'demand = "units"\n'


def load(folder, text):
    (folder / "deepglo.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(folder / "deepglo.toml")


def test_four_settings_are_enough_also_after_a_byte_order_mark(tmp_path):
    settings = load(tmp_path, "\ufeff" + WHOLE)
    assert (settings.sales.keys, settings.forecast.horizon) == (("store", "sku"), 28)


def test_a_missing_file_names_init(tmp_path):
    with pytest.raises(SettingsError, match="deepglo init"):
        load_settings(tmp_path / "deepglo.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SALES + "demand = units\n", r"not valid TOML.*line 5"),
        (WHOLE.encode("utf-16"), "not UTF-8"),
        ("", r"\[sales\] is required"),
        (WHOLE + "[forecast]\nhorizn = 7\n", r"\[forecast\] horizn is not a setting. Did you mean `horizon`"),
        (WHOLE + "[forcast]\n", "Did you mean `forecast`"),
        (WHOLE + "horizon = 7\n", r"belongs under \[forecast\]"),
        (WHOLE + "[model]\nsed = 1\n", "Did you mean `seed`"),
        (WHOLE + "[forecast]\nhorizon = 0\n", r"\[forecast\] horizon: should be greater"),
        (SALES, "either `demand`"),
        (WHOLE + "count_rows = true\n", "either `demand`"),
        (WHOLE + 'price = "price"\n', "Add it to `known`"),
        (WHOLE + 'store = "shop"\n', "must be one of `keys`"),
        (WHOLE + 'known = ["units"]\n', "`units` is named twice"),
        (WHOLE + 'past = ["rain"]\ntext = ["rain"]\n', "only a `known` column"),
        (WHOLE + 'encoding = "ansii"\n', "not a text encoding"),
        (WHOLE + 'separator = ";;"\n', "one character"),
        (WHOLE + 'date_order = "?"\n', "date_order is still"),
        (WHOLE.replace('"sku"', '"method"'), "name of a forecast column"),
        (WHOLE.replace('"sku"', '"p90"'), "name of a forecast column"),
        (WHOLE + '[calendar]\ntimezone = "Europe/Berln"\n', "Did you mean `Europe/Berlin`"),
        (WHOLE + '[calendar]\ncountry = "de"\n', "Did you mean `DE`"),
        (WHOLE + '[calendar]\ncountry = "DE"\nregion = "TX"\n', "a region of DE"),
        (WHOLE + '[attributes]\nsource = "a.csv"\nnew_items = "few"\n', "launch_date"),
    ],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, cause):
    with pytest.raises(SettingsError, match=cause):
        load(tmp_path, text)


def test_all_mistakes_are_listed_at_once_and_none_quotes_a_secret(tmp_path):
    with pytest.raises(SettingsError) as error:
        load(tmp_path, WHOLE + 'url = "postgresql://me:hunter2@db/shop"\n[output]\nkeep_days = "hunter2"\n')
    assert len(str(error.value).splitlines()) == 2
    assert "hunter2" not in str(error.value)


def test_calendar_settings_may_name_attributes(tmp_path):
    text = (
        WHOLE + '[attributes]\nsource = "stores.csv"\n[calendar]\ntimezone = "zone"\ncountry = "DE"\nregion = "state"'
    )
    assert load(tmp_path, text).calendar.attribute_names == {"timezone": "zone", "region": "state"}
