"""What a column's name suggests that it holds."""

import re
import unicodedata
from dataclasses import dataclass


def words(name: str) -> list[str]:
    """ "StockCode" and "stock_code" are both ["stock", "code"]."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold())


@dataclass(frozen=True)
class Meaning:
    """Matches a name that has the pattern as a word, or as neighbouring words run together."""

    pattern: str

    def __call__(self, name: str) -> bool:
        parts = words(name)
        runs = ("".join(parts[start : start + length]) for start in range(len(parts)) for length in (1, 2, 3))
        return any(re.fullmatch(self.pattern, run) for run in runs)

    def exactly(self, name: str) -> bool:
        return bool(re.fullmatch(self.pattern, "".join(words(name))))


_ID = "id|code|no|nr|nbr|num|number|nummer|key"
ID = Meaning(f"{_ID}|sku|upc|ean|gtin|plu")
DATE = Meaning(
    r"(sales?|business|order|invoice|transaction)?(date|datum|day)|ds|fecha|data|tag|jour|timestamp|datetime"
    r"|week|month|period"
)
STORE = Meaning(rf"(store|shop|branch|location|outlet|site|warehouse|filiale|magasin|tienda|loja)({_ID})?")
ITEM = Meaning(rf"(sku|item|product|article|artikel|produit|producto|produto|material|upc|ean|plu)({_ID})?|stockcode")
SERIES = Meaning(r"(unique|series)?id|series")
DESCRIPTIVE = Meaning(r"name|description|desc|title|type|category|group|family|class|size|colou?r|brand|count")
RECEIPT = Meaning(rf"(invoice|receipt|order|transaction|ticket|basket|line|row|customer|bon|beleg)({_ID})?|index")
CALENDAR = Meaning(r"year|month|week|weekday|day|hour|quarter")

QUANTITY = Meaning(r"quantity|qty|units|unitsales|demand|sold|menge|anzahl|absatz|cantidad|quantite|quantidade|y")
TURNOVER = Meaning(r"sales|revenue|turnover|amount|volume|umsatz|ventas|ventes|vendas")
NOT_DEMAND = Meaning(r"cost|tax|vat|margin|stock|inventory|onhand|returns?|returned|forecast|rate|per|unnamed")

PRICE = Meaning(r"(unit|sell|selling|sale|sales|retail|list)?price|preis|prix|precio|preco")
DISCOUNT = Meaning(r"discount|markdown|rabatt")
OPEN = Meaning(r"(is|store)?open")
LISTED = Meaning(r"(is)?listed")
PLANNED = Meaning(r"(on)?promo(tion)?s?|campaign|aktion|activity|display|featured?|holidays?|feiertag|event|snap")
STOCKOUT = Meaning(r"(is)?(stockout|outofstock|oos|soldout)")
OBSERVED = Meaning(r"customers|visitors|footfall|traffic|temperature|precipitation|rain|rainfall|humidity|wind")


def is_covariate(name: str) -> bool:
    return any(meaning(name) for meaning in (PRICE, DISCOUNT, OPEN, LISTED, PLANNED, STOCKOUT, OBSERVED))


def is_familiar(name: str) -> bool:
    return any(meaning.exactly(name) for meaning in (DATE, STORE, ITEM, SERIES, QUANTITY, TURNOVER, PRICE))
