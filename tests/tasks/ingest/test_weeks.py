from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from deepglo.tasks.errors import Refused, SettingsError
from deepglo.tasks.ingest import take_in
from deepglo_core.data.plan import FROM, TO
from tests.chain import Chain, at, day, problem, sales


def weekly(root, sections=None, **settings):
    return Chain(root, sections, frequency="week", **settings)


@pytest.mark.parametrize(
    ("weekday", "label", "ends_after"), [(0, None, 6), (2, "start", 6), (5, None, 0), (6, "start", 6), (0, "end", 0)]
)
def test_weeks_keep_their_labels_and_count_once_they_have_ended(tmp_path, weekday, label, ends_after):
    chain, last = weekly(tmp_path, **({"week_label": label} if label else {})), day(70 + weekday)
    chain.write("a.csv", sales(range(weekday, 71 + weekday, 7), units=20))
    ended = last + timedelta(ends_after)
    assert take_in(chain.project, today=ended)[1].as_of == last - timedelta(7)
    with pytest.raises(Refused, match="before it had ended"):
        take_in(chain.project, last, today=ended)
    _, chain.report = take_in(chain.project, today=ended + timedelta(1))
    panel = chain.panel(ahead=2)
    assert list(panel.dates.date) == [day(number) for number in range(weekday, 85 + weekday, 7)]
    assert chain.store.history(ended - timedelta(3)).as_of.date() == chain.report.as_of == last
    assert chain.store.history(last).step == panel.step == pd.Timedelta(weeks=1)


def test_a_53rd_week_is_a_week_and_a_missing_one_is_unknown(tmp_path):
    weeks = [f"2020-W{number}" for number in range(48, 54)] + ["2021-W01", "2021-W03"]
    table = pd.DataFrame({"store": "A", "sku": "x", "date": weeks, "units": range(20, 28)})
    chain = weekly(tmp_path, date_format="%G-W%V").write("a.csv", table)
    assert chain.night().as_of == date(2021, 1, 18)
    np.testing.assert_array_equal(chain.demand("A", "x"), [20, 21, 22, 23, 24, 25, 26, np.nan, 27])
    assert chain.panel().can_sell.all()


@pytest.mark.parametrize(("share", "seen_early"), [(2 / 7, False), (5 / 7, True)])
def test_an_incomplete_last_week_is_left_out_until_it_is_whole(tmp_path, share, seen_early):
    chain, table = weekly(tmp_path), sales(range(0, 141, 7), level=100)
    partial = table.assign(units=table["units"].mask(at(table, days=140), table["units"] * share))
    chain.write("a.csv", partial)
    if seen_early:
        take_in(chain.project, today=day(145))
    assert chain.night().as_of == day(133)
    assert problem(chain.report, "cut_off").level == "note"
    assert chain.refused(20).late
    assert chain.write("a.csv", table).night().as_of == day(140)
    assert not np.isnan(chain.panel().demand).any()


def test_the_plan_and_the_overrides_count_in_the_weeks_that_they_fall_in(tmp_path):
    chain = weekly(
        tmp_path, {"plan": {"source": "plan.csv"}, "overrides": {"source": "overrides.csv"}}, known=["promo"]
    )
    rows = [f"{day(72)},{day(73)},1,", f"{day(77)},{day(77)},,0", f"{day(86)},{day(97)},,0"]
    chain.write("plan.csv", "\n".join(["from,to,promo,open", *rows]), ".")
    chain.write("overrides.csv", f"from,to,factor\n{day(73)},{day(78)},2\n", ".")
    chain.write("a.csv", chain.sales(range(10))).night()
    panel = chain.panel(ahead=5)
    assert panel.numbers["promo"][0, 10:].tolist() == [1, 0, 0, 0, 0]
    assert panel.can_sell[0, 10:].tolist() == [True, False, True, False, True]
    assert chain.store.overrides(None, day(63))[[FROM, TO]].iloc[0].dt.date.tolist() == [day(70), day(77)]


@pytest.mark.parametrize(("days", "name"), [(range(30), "daily"), ([0, 31, 60, 91, 121], "monthly")])
def test_sales_that_are_not_weekly_are_refused_by_name(tmp_path, days, name):
    assert problem(weekly(tmp_path).write("a.csv", sales(days)).refused(), "frequency").value == name
    with pytest.raises(SettingsError, match="monthly sales cannot be forecast"):
        Chain(tmp_path, frequency="month")


def test_setting_the_frequency_later_needs_none_of_the_files(tmp_path):
    chain = Chain(tmp_path).write("a.csv", sales(range(0, 70, 7), units=3))
    assert 'frequency = "week"' in chain.refused().refusal
    chain.night(accept=["frequency"])
    (tmp_path / "sales/a.csv").unlink()
    chain.configure(frequency="week")
    chain.night()
    assert chain.demand("A", "x").tolist() == [3] * 10
