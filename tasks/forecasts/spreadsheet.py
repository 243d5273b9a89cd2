"""A CSV file whose text a spreadsheet shows as typed, and runs none of."""

import codecs
from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# Text that already starts with apostrophes gets one more, so that no two ids become the same.
_FORMULA = r"^'*([\t\r\n ]*[=+\-@]|[\t\r])"
_MONTH = r"(jan|ene|f[eé][bv]|m[aä]r|mrz|a[pvb]r|ma[iy]|ju[nil]|aug|ago|aoû|sep|o[ck]t|nov|d[eéi][cz])\pL*"
_NO_WORD = rf"(?i)^([^\pL_]|\d\.?[etz]|\d ?[ap]m?|{_MONTH})*$"
"""Has no letter but those of an exponent, a time or a month."""
_CONSTANT = r"(?i)^\s*(true|false|wahr|falsch|vrai|faux|verdadero|falso|#[a-z/0]+[!?]?)\s*$"
_FITS_A_FORMULA = r'^[^"\r\n]{1,255}$'


def write_for_spreadsheet(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], users_text: Collection[str]
) -> None:
    """The header is marked as text, as are the columns named in `users_text`."""
    names = schema.names
    marked = pa.schema(zip(_as_text(pa.array(names)).to_pylist(), schema.types, strict=True))
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # Without it, Excel reads the file in a local code page.
        with pyarrow.csv.CSVWriter(file, marked) as writer:
            for batch in batches:
                pairs = zip(names, batch.columns, strict=True)
                cells = [_as_text(column) if name in users_text else column for name, column in pairs]
                writer.write_batch(pa.record_batch(cells, schema=marked))


def _as_text(column: pa.Array) -> pa.Array:
    """`="007"` for text that would become a number, date or truth value, and `'=A1` for text that would be run."""
    if not pa.types.is_string(column.type):
        return column
    distinct = column.dictionary_encode()
    texts = distinct.dictionary

    def matches(pattern: str) -> pa.Array:
        return pc.match_substring_regex(texts, pattern)

    numeric = pc.and_(matches(_NO_WORD), matches(r"\d"))
    converted = pc.and_(pc.or_(numeric, matches(_CONSTANT)), matches(_FITS_A_FORMULA))
    kept = pc.if_else(converted, pc.binary_join_element_wise('="', texts, '"', ""), texts)
    return pc.if_else(matches(_FORMULA), pc.binary_join_element_wise("'", texts, ""), kept).take(distinct.indices)
