"""From a source and the user's hints to the settings that read it, a preview and a commented `deepglo.toml`."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import tomli_w

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.onboarding import details, names
from deepglo.tasks.onboarding.columns import Column
from deepglo.tasks.onboarding.details import Question, shown
from deepglo.tasks.onboarding.layout import Hints, Layout, NeedsAnswer
from deepglo.tasks.onboarding.sample import Sample, is_plainly_latin, take_sample
from deepglo.tasks.reports.wording import counted
from deepglo.tasks.settings import UNANSWERED, Settings, parse_settings
from deepglo.tasks.settings.forecasting import DEFAULT_HORIZON
from deepglo.tasks.settings.schedule import ScheduleSettings
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.sources.cells import Cells, read_text
from deepglo.tasks.sources.deliveries import list_deliveries
from deepglo.tasks.sources.rows import DATE, DEMAND, ROW, Rows
from deepglo.tasks.sources.sales import TOTAL, fill_orders, matching, parse_sales
from deepglo.tasks.steps import Step
from deepglo_core.errors import DataError, DeepGLOError

TOP_SERIES = 5
_CODE_PAGES = {"cp1252": "Western Europe and the Americas", "cp1250": "Central Europe", "cp1251": "Cyrillic"}
_CODE_PAGES |= {"cp1253": "Greek", "cp932": "Japan", "cp949": "Korea", "gb18030": "China", "big5": "Taiwan"}
_CODE_PAGES |= {"cp850": "DOS"}


@dataclass(frozen=True)
class Proposal:
    sales: dict[str, object]
    """The settings of [sales]. A value may be a Question."""
    timezone: str | Question | None
    unused: list[str]
    notes: list[str]
    week_starts: int | None
    """Monday is 0. None for daily sales."""
    preview: list[str]
    """What the settings make of the sample, as lines of text."""

    @property
    def questions(self) -> dict[str, Question]:
        settings = {**self.sales, "timezone": self.timezone}
        return {name: value for name, value in settings.items() if isinstance(value, Question)}


def propose(source: str, root: Path, hints: Hints, query: str | None = None) -> Proposal:
    """`source` is as the settings will spell it: a URL, or a path from `root`."""
    sample = _sample(source, root, hints, query)
    finder = Layout(sample, hints)
    for name, complaint in sample.cells.uncomputed.items():
        if name in hints.named or names.QUANTITY(name) or names.ITEM(name) or names.DATE(name):
            raise DataError(complaint)
    try:
        layout = finder.find()
    except DeepGLOError:
        for complaint in sample.cells.uncomputed.values():
            raise DataError(complaint) from None
        raise
    provisional = _settings({"source": source, **layout}).sales
    taken = {*provisional.keys, layout.get("date"), provisional.time, provisional.demand, *provisional.products}
    free = [column for name, column in sample.columns.items() if name not in taken]
    kinds = details.find_kinds([column for column in free if column.name in finder.covariates])
    dates = Column("header", pa.array(sample.date_headers)) if sample.date_headers else sample.columns[provisional.date]
    quantities = sample.date_headers or provisional.products or filter(None, [layout.get("demand")])
    amounts = [sample.cells.written(str(name)) for name in quantities]
    # Some tills write a quantity as 1.0 and its price as 0,90.
    for name in [name for name in kinds if details.marks_clash(amounts, sample.cells.written(name))]:
        finder.notes.append(f"`{name}` is not used, as its decimal mark is not the quantity's.")
        del kinds[name]
    numbers = [*amounts, *map(sample.cells.written, kinds)]
    other_numbers = [sample.cells.written(column.name) for column in free if column.holds_numbers]
    one_sheet = "several sheets have such a table, and only one is read unless you save each as a file of its own"
    sales = {
        "source": source,
        "query": query,
        **layout,
        "encoding": sample.encoding,
        "separator": sample.separator,
        "sheet": Question(one_sheet, tuple(sample.rival_sheets)) if sample.rival_sheets else None,
        **details.number_spelling(numbers, other_numbers),
        **details.date_spelling(dates),
        **hints.settings,
    }
    timezone = hints.settings.get("timezone") or details.business_timezone(dates)
    sales.pop("timezone", None)

    trial = _settings({**sales, "known": list(kinds)}, timezone)
    ignored = {column.name for column in free} - {*kinds, *trial.sales.excluded_by}
    read = {name: cells for name, cells in sample.cells.columns.items() if name not in ignored}
    # Rows go by their place in the sample, since the files' own numbers repeat.
    [cells] = fill_orders([replace(sample.cells, columns=read, rows=np.arange(len(sample.files)))], trial.sales)
    rows = parse_sales(sample.delivery, cells, trial, kinds)
    _check_readable(sample, rows)
    placed, telling = details.place_covariates(rows.table, trial.sales, kinds, sample.columns)
    sales |= placed | {"total_labels": _total_labels(rows.table, trial.sales) or None}
    label, week_starts = details.find_weeks(rows.table.loc[rows.table[DEMAND].fillna(0) != 0, DATE], dates.name)
    sales |= {"frequency": "week" if label else "day", "week_label": label}
    sales["overlap"] = hints.settings.get("overlap") or _overlap(sample, rows.table, trial.sales)
    final = _settings(sales).sales
    unused = [column.name for column in free if column.name not in (*final.covariates, *final.excluded_by)]
    notes = [
        *finder.notes,
        *(f"`{name}` is filled only on days with a sale, so it cannot be `known`." for name in telling),
        *_negative_demand(rows.table),
        *_lookalike_ids(rows.table, final),
    ]
    settings = {name: value for name, value in sales.items() if value is not None}
    return Proposal(settings, timezone, unused, notes, week_starts, list(_preview(sample, cells, rows, final)))


def _preview(sample: Sample, cells: Cells, rows: Rows, sales: SalesSettings) -> Iterator[str]:
    keys = list(sales.keys)
    table = rows.table[~rows.table[keys].isin(["", *sales.total_labels]).any(axis=1)].dropna(subset=[DATE, DEMAND])
    if table.empty:
        return
    if sales.overlap == "latest" and len(sample.files.categories) > 1:
        files = pd.Series(sample.files.codes[table[ROW]], table.index)
        table = table[files == files.groupby([table[name] for name in (*keys, DATE)], observed=True).transform("min")]
    totals = table.groupby(keys, observed=True)[DEMAND].sum().sort_values(ascending=False, kind="stable")
    start = "It reads" if sample.is_whole else f"In a sample of {counted(len(cells.rows), 'line')}, it reads"
    yield (
        f"{start} {len(totals):,} series from {table[DATE].min():%Y-%m-%d} to {table[DATE].max():%Y-%m-%d}, "
        f"with a demand of {_amount(totals.sum())}:"
    )
    top = TOP_SERIES + (len(totals) == TOP_SERIES + 1)
    for *ids, total in totals[:top].reset_index().itertuples(index=False):
        yield f"{_amount(total):>13}  {' · '.join(shown(id) for id in ids)}"
    if len(rest := totals[top:]):
        yield f"{_amount(rest.sum()):>13}  in {len(rest):,} more"
    if rows.excluded:
        yield f"`exclude` leaves out {counted(rows.excluded, 'line')}:"
    for name, values in (sales.exclude or {}).items():
        if count := int(matching(read_text(cells.columns[name]), values).sum()):
            what = " or ".join({"*": "filled in", "": "blank"}.get(value, f'"{shown(value)}"') for value in values)
            yield f"{count:>13,}  where `{name}` is {what}"
    if unreadable := rows.unreadable[ROW].nunique():
        yield f"It cannot read {counted(unreadable, 'line')}, which `deepglo check` names."


def _amount(number: float) -> str:
    return f"{number:,.2f}".removesuffix(".00")


def _sample(source: str, root: Path, hints: Hints, query: str | None) -> Sample:
    if re.search(r"://[^/]*:\*\*\*@|(?i:password|pwd|token|secret|key|sig\w*)=\*\*\*", redact(source)):
        raise SettingsError(
            "The URL holds a secret, which must not be written to deepglo.toml. Put it in an environment variable, "
            "and write ${ITS_NAME} in its place, with the URL in single quotes."
        )
    given = {name: hints.settings.get(name) for name in ("sheet", "encoding")}
    # No column is known yet, so any layout will do to have the flags checked.
    settings = _settings({"source": source, "query": query, "keys": ["key"], "dates_as_columns": True, **given}).sales
    deliveries = list_deliveries(settings, root)
    if not deliveries:
        raise DataError(f"There is no sales file at {redact(source)}, such as a .csv, .parquet or .xlsx.")
    try:
        return take_sample(deliveries, settings, hints.named)
    except DataError as error:
        if not isinstance(error.__context__, UnicodeError):
            raise
        if "encoding" not in settings.model_fields_set and is_plainly_latin(deliveries):
            return _sample(source, root, replace(hints, settings={**hints.settings, "encoding": "cp1252"}), query)
        # Other accents fit many code pages, so only the user can tell.
        usual = ", ".join(f"{name} for {place}" for name, place in _CODE_PAGES.items())
        doubt = f"{str(error).partition('. Save it')[0]}. Windows writes {usual}"
        message = f"{doubt}. Pass --encoding NAME, or save it as UTF-8."
        raise NeedsAnswer(message, "encoding", Question(doubt, tuple(_CODE_PAGES))) from None


def _settings(sales: dict[str, object], timezone: object = None) -> Settings:
    answered = {name: value.choices[0] if isinstance(value, Question) else value for name, value in sales.items()}
    given = {name: value for name, value in answered.items() if value is not None}
    calendar = {"timezone": timezone} if isinstance(timezone, str) else {}
    return parse_settings({"sales": given, "calendar": calendar}, "init")


def _check_readable(sample: Sample, rows: Rows) -> None:
    sound = rows.table[DATE].notna() & rows.table[DEMAND].notna()
    if sound.sum() > (~sound & rows.table[ROW].isin(rows.unreadable[ROW])).sum():
        return
    if rows.unreadable.empty:
        raise DataError(f"{sample.delivery.name} has no row with both a date and a quantity.")
    alike = rows.unreadable[rows.unreadable["column"] == rows.unreadable["column"].mode()[0]]
    first = alike.iloc[0]
    raise DataError(
        f"{sample.files[first[ROW]]}, column `{first['column']}`, row {sample.cells.rows[first[ROW]]:,}: "
        f'expected {first["expected"]}, found "{first["value"]}" ({len(alike):,} rows like this). '
        "Correct them, or name another column."
    )


def _overlap(sample: Sample, table: pd.DataFrame, sales: SalesSettings) -> Question | None:
    """With one file for each store or till and no column that says which, the latest alone would be one store."""
    if len(sample.files.categories) < 2:
        return None
    cell, file = [*sales.keys, DATE], "__file"
    table = table.assign(**{file: sample.files.take(table[ROW].to_numpy())})
    by_file = table.groupby([*cell, file], observed=True)[DEMAND].sum(min_count=1).dropna()
    cells = by_file.groupby(level=cell, observed=True).agg(["size", "min", "max"])
    # Exports that repeat the last days agree on most of them.
    shared = cells[(cells["size"] > 1) & (cells["max"] > 0)]
    differing = shared[shared["min"] < shared["max"]]
    if len(differing) <= max(0.5 * len(shared), 0.05 * len(cells)):
        return None
    first, second = by_file.loc[differing.index[0]].index[:2]
    doubt = (
        f"{first} and {second} give different sales for the same series and days. They can be added up, or the "
        "latest can stand. To forecast each file's store apart, add a column that names it instead"
    )
    return Question(doubt, ("sum", "latest"))


def _total_labels(table: pd.DataFrame, sales: SalesSettings) -> list[str]:
    """Ids such as "Total" whose rows really do add up the others, once or once for each level of subtotal."""
    labels = {label for key in sales.keys for label in table[key].cat.categories if TOTAL.fullmatch(label)}
    rows_of = {label: table[list(sales.keys)].eq(label).any(axis=1) for label in sorted(labels)}
    rest = table.loc[~table[list(sales.keys)].isin(labels).any(axis=1), DEMAND].sum()
    multiples = rest * np.arange(1, 2 ** len(sales.keys))
    return [
        label for label, rows in rows_of.items() if np.isclose(table.loc[rows, DEMAND].sum(), multiples, 0.02).any()
    ]


def _negative_demand(table: pd.DataFrame) -> list[str]:
    if (table[DEMAND] < 0).sum() <= (table[DEMAND] > 0).sum():
        return []
    return ["Most quantities are negative, as in a stock ledger, and would count as returns. Export sales as positive."]


def _lookalike_ids(table: pd.DataFrame, sales: SalesSettings) -> list[str]:
    notes = []
    for key in sales.keys:
        ids = pd.Series(sorted(table[key].unique()))
        alike = ids.groupby(ids.map(lambda text: unicodedata.normalize("NFKC", text).casefold().rstrip(".")))
        if len(clashes := ids[alike.transform("size") > 1]):
            first, second = ids[alike.ngroup() == alike.ngroup()[clashes.index[0]]].iloc[:2]
            notes.append(f'`{key}` has both "{first}" and "{second}". Ids are kept as typed, so these are two series.')
    return notes


_COMMENT_COLUMN = 36
_COMMENTS = {
    "source": "a file, folder, glob or URL; each night reads what is new or changed",
    "query": "each night reads its last days again",
    "keys": "one series for each combination of these",
    "date": "the day of the sale",
    "frequency": '"day" or "week": the step of the forecast',
    "week_label": 'whether a week\'s date is its "start" or its "end"',
    "time": "shows when the last day is cut off",
    "demand": "what is forecast; returns are netted",
    "count_rows": "each row is one unit sold",
    "dates_as_columns": "each column headed by a date holds that date's demand",
    "total_labels": "rows with these ids are totals, not series",
    "store": "the key that reports as a unit: its silent day is unknown, not zero",
    "order": "an order's first line gives its date, store and status to its others",
    "exclude": "lines that are no sales; * stands for any text",
    "overlap": "where several files give the same series and day",
    "known": "known ahead: rows after the last sale, or [plan], give future values",
    "past": "known only afterwards",
    "text": "labels, even where they look like numbers",
    "price": "blank while an item is not listed",
    "open": "0 on days when the store is closed",
    "listed": "0 on days when the item is not on sale",
    "stockout": "1 on days when sales were held back by an empty shelf",
    "encoding": "if accents in the ids look wrong, correct this",
    "separator": "between the cells",
    "sheet": "the sheet to read",
    "decimal": "the decimal mark",
    "ambiguous_numbers": "this spelling is usual here; the other would mean a change of mark",
    "date_order": "how 01/02/2025 is read",
    "date_format": "in strptime's notation",
}
_PRODUCT_COMMENTS = {"demand": "one product in each column", "keys": "the last of these takes the products' names"}


def render(proposal: Proposal) -> str:
    comments = _COMMENTS | (_PRODUCT_COMMENTS if isinstance(proposal.sales.get("demand"), list) else {})
    sales = [_line(name, proposal.sales[name], comment) for name, comment in comments.items() if name in proposal.sales]
    if proposal.unused:
        sales.append("# Not used. Add a column to `known` only if its future values are known, or else to `past`:")
        sales.append(f"# {spell(proposal.unused[:40])}")
    zone_comment = "the business's day and the schedule; UTC if not set"
    step, cron, when = Step.DAY, ScheduleSettings().cron, "when `deepglo serve` runs the night"
    if proposal.week_starts is not None:
        step, cron = Step.WEEK, f"{cron.removesuffix('*')}{(proposal.week_starts + 1) % 7}"
        when += ": here, once a week has ended"
    lines = [
        "# Written by `deepglo init`. `deepglo check` shows how the source is read with these settings.",
        "",
        "[sales]",
        *sales,
        "",
        "# [attributes]",
        _line("# source", "items.csv", "one row for each item or store, with its category, brand or region"),
        "",
        "# [plan]",
        _line("# source", "plan.csv", "future values of the known columns"),
        "",
        "[calendar]",
        _line("timezone" if proposal.timezone else "# timezone", proposal.timezone or "Europe/Berlin", zone_comment),
        _line("# country", "DE", "adds its public holidays"),
        "",
        "[forecast]",
        _line("horizon", DEFAULT_HORIZON[step], f"{step.plural} ahead"),
        *([] if step is Step.WEEK else [_line("# periods", ["week", "month"], "adds tables of sums")]),
        "",
        "# [stock]",
        _line("# source", "stock.csv", "the keys, date and on_hand; with [orders], each night proposes orders"),
        "",
        "# [orders]",
        _line("# lead_time", 2, f"whole {step.plural} until an order is on the shelf"),
        "",
        "[schedule]",
        _line("cron", cron, when),
        _line("# train_cron", "0 4 * * 0", "when it trains a challenger to the live model"),
        "",
        "[output]",
        _line("# keep_days", 90, "deletes older forecasts; all are kept if not set"),
    ]
    return "\n".join(lines) + "\n"


def choices(name: str, question: Question) -> str:
    listed = " or ".join(f"{name} = {spell(choice)}" for choice in question.choices)
    return f"{listed}, or any other zone" if name == "timezone" else listed


def spell(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{spell(name)} = {spell(values)}' for name, values in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n").replace("\t", "\\t")


def _line(name: str, value: object, comment: str) -> str:
    if isinstance(value, Question):
        return f"# TO FILL IN: {choices(name, value)}\n{_line(name, UNANSWERED, comment)}"
    return f"{name} = {spell(value)}".ljust(_COMMENT_COLUMN - 2) + f"  # {comment}"
