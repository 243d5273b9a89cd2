"""What a column's name, or a status in it, suggests. Patterns are in lower case, with no accents or spaces."""

import re
import unicodedata
from dataclasses import dataclass


def words(name: str) -> list[str]:
    """ "StockCode" and "stock_code" are both ["stock", "code"], and "Item #" is ["item", "no"]."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).replace("#", " no ")
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold())


@dataclass(frozen=True)
class NamePattern:
    """Matches a name that has the pattern as a word, or as neighbouring words run together."""

    pattern: str
    stems: str = "(?!)"
    """What counts inside a word too, as in QUANTITYORDERED and Verkaufsmenge."""

    def __call__(self, name: str) -> bool:
        parts = words(name)
        runs = ("".join(parts[start : start + length]) for start in range(len(parts)) for length in (1, 2, 3))
        return any(re.fullmatch(self.pattern, run) or re.search(self.stems, run) for run in runs)

    def exactly(self, name: str) -> bool:
        """Of a path such as "Order Lines/Product", the last part is enough."""
        return any(re.fullmatch(self.pattern, "".join(words(part))) for part in (name, name.rpartition("/")[2]))


_ID = "id|code|no|nr|nbr|num|number|nummer|key|ref|reference"
_NAME = "name|title|description|desc|bezeichnung|naam|nom|nombre|nome"
_BARCODE = "sku|upc|ean|gtin|plu|asin|isbn|barcode"
ID = NamePattern(f"{_ID}|{_BARCODE}", r"(nr|nummer|number|code)$|^(cod|kod)|コード|编号|编码")
NAME = NamePattern(f"{_NAME}|particulars|libelle|designation|descripcion|descricao|descrizione|omschrijving")

DATE = NamePattern(
    r"(sales?|business|order|invoice|transaction)?(date|datum|day)|ds|fecha|data|dato|tag|jour|timestamp|datetime"
    r"|week|month|period",
    r"date$|datum|日付|日期",
)
OWN_DATES = (
    NamePattern(r"date|datum|fecha|data|ds|business(date|day)"),
    NamePattern(
        r"order(ed)?|sales?|sold|purchased?|placed|transaction|commande|pedido|venta", "^(order|bestell|auftrag)"
    ),
    NamePattern(r"created?|creation|opened|document|doc|voucher", "^beleg"),
    NamePattern(r"invoiced?|billing|bill|receipt", "^(invoice|rechnung|faktur|factur)"),
)
"""The names of the day of the sale itself, the surest first."""
OTHER_DATE = NamePattern(
    r"due|paid|payment|payout|sent|closed|updated?|modified|required|requested|expected|promised|birth|first|last"
    r"|launch|release|since|export(ed)?|print(ed)?",
    r"ship|deliver|dispatch|fulfil|cancel|refund|return|expir|settle|complet|liefer|versand|livraison|entrega",
)

STORE = NamePattern(
    r"(store|shop|branch|location|outlet|site|warehouse|plant|restaurant|depot|godown|pointofsale|filiale|werk"
    rf"|magasin|tienda|sucursal|loja|negozio|winkel|butik)({_ID}|{_NAME})?"
)
ITEM = NamePattern(
    rf"(line|menu|stock)?({_BARCODE}|item|product|listing|article|artikel|material|matnr|produit|producto|produto"
    rf"|produkt?|prodotto|articulo|articolo|vare|towar)({_ID}|{_NAME}|sku)?|stockcode"
    rf"|(part|art|variant)({_ID}|{_BARCODE})",
    r"商品|品名|товар",
)
VARIANT = NamePattern(rf"(product|item)?(variant|variation|variante|pricepoint)s?({_NAME})?")
"""Such as "Large", which many products share."""
SERIES = NamePattern(r"(unique|series)?id|series")
DESCRIPTIVE = NamePattern(
    r"type|category|group|family|class|size|colou?r|brand|count|department|vendor|supplier|tax|status|options?"
    r"|modifiers?|notes?|comments?|weight|unit|uom|url|image|tags?",
    r"categor|gruppe",
)
RECEIPT = NamePattern(
    r"(invoice|receipt|order|sale|transaction|ticket|basket|line|row|voucher|vch|bill|check|document|doc|bon|beleg"
    rf"|bestell|auftrags?|rechnungs?|commande|pedido)({_ID})?|index"
)
PERSON = NamePattern(
    r"client|cliente|party|payer|soldto|shipto|billto|billing|shipping|recipient|contact|member|user|email|phone"
    r"|sales(person|man|rep)|rep|agent|seller|cashier|clerk|server|waiter|staff|employee|operator|owner|createdby"
    r"|(first|last|full)name|vendeur|vendedor|klant|klient",
    r"customer(?!s$)|buyer|kunde|kaufer|kassierer|mitarbeiter",
)
OF_AN_ORDER = NamePattern(r"status|state|payment|tender|card|currency|country|city|zip|postcode|address|register|till")
CALENDAR = NamePattern(r"year|month|week|weekday|day|hour|quarter")

QUANTITY = NamePattern(
    r"(net|total)?(quantity|qty|units)(sold|ordered|purchased)?|(ordered|order|sold|sales|lineitem|item)(quantity|qty)"
    r"|(net)?items(sold)?|unitsales|demand|sold|pcs|pieces|boxes|cases|cartons|menge|anzahl|absatz|stuck|stk|cantidad|cant|unidades"
    r"|quantite|qte|quantidade|qtde?|quantita|qta|aantal|antall?|ilosc|adet|miktar|y",
    r"quantit|qty|menge|数量|количество",
)
TURNOVER = NamePattern(
    r"(net)?(sales|revenue|turnover|amount|volume|total|value)|subtotal|umsatz|betrag|ventas|ventes|vendas|montant"
    r"|importe|importo|valor|omzet|bedrag",
    r"umsatz|金額|金额",
)
_NOT_DEMAND = NamePattern(
    r"cost|tax|vat|gst|margin|profit|fees?|tips?|stock|inventory|onhand|available|forecast|rate|per|unnamed|weight"
    r"|orders|transactions|guests|remaining|toship|min|max|freight|shipping|postage",
    r"return|refund|cancel|void|backorder|bestand",
)

PRICE = NamePattern(
    r"(unit|sell|selling|sale|sales|retail|list|item|lineitem)?price(each)?|(einzel)?preis|prix|precio|preco|prezzo|prijs"
)
DISCOUNT = NamePattern(r"discounts?|markdown|rabatt")
OPEN = NamePattern(r"(is|store)?open")
LISTED = NamePattern(r"(is)?listed")
PLANNED = NamePattern(r"(on)?promo(tion)?s?|campaign|aktion|activity|display|featured?|holidays?|feiertag|event|snap")
STOCKOUT = NamePattern(r"(is)?(stockout|outofstock|oos|soldout)")
OBSERVED = NamePattern(r"customers|visitors|footfall|traffic|temperature|precipitation|rain|rainfall|humidity|wind")

_VOID = (
    r"void(ed)?|cancell?ed|storno|storniert|annulee?|annullat[oa]|cancelad[oa]|anulad[oa]|geannuleerd|anulowane"
    r"|annulleret|makulerad|(di)?batal(kan)?|iptal|отменен|已取消"
)
VOID = NamePattern(rf"{_VOID}|cancel(l?ation)?|deleted|test|training")
"""Of a column whose flag, date or reason says that a line is no sale."""
REFUNDED = NamePattern(r"(is)?refunded|is(return(ed)?|refund|credit(note)?)|(return|refund|credit)flag")
RETURNED = NamePattern(r"return(ed)?|refund|retoure")
"""Of a column that says yes or no. With 0 and 1, it may count the units that came back."""
VOIDED = NamePattern(_VOID)
VOID_MARK = re.compile(rf"(?i)[(\[]({_VOID}|test)[)\]]|^({_VOID}) ?[:-] | - ({_VOID})$")
STATUS = NamePattern(r"status|state|type|kind|event|mode|statut|estado|stato|situacao|typ|tipo|art", r"status|type$")
NO_SALE = NamePattern(
    rf"(wc|order|fully|checkout)?({_VOID}|cancel|deleted|test|training|failed|declined|rejected|expired|abandoned|draft"
    r"|quote|quotation(sent)?|trash|fraud|refund(ed)?|return(ed)?|erstattet|retoure|estimate|proforma(invoice)?|angebot|devis"
    r"|(sales|customer|ar)?credit(note|memo)|salesreturn|gutschrift|avoir|abono|nota(de|di)?credito|creditnota)"
    r"(order|sale|receipt|by\w+)?"
)
"""Of a value under a status."""
SALE = NamePattern(
    r"(sales?|order|invoice|product|item|rechnung|facture|factura|fattura|factuur)(line|item|receipt)?|lineitem"
)
BOOKING_TYPE = NamePattern(
    r"(trans?(action)?|txn|trx|doc(ument)?|bill(ing)?|invoice|voucher|vch|sales?|line|record|entry|movement)(type|kind)"
    r"|(beleg|faktura|buchungs|vorgangs)(art|typ)|fkart|auart|vbtyp|sale(or)?return"
)
BARE_TYPE = NamePattern(r"(order|receipt|event)?(type|kind|status)(code|id)?|typ|tipo|(auftrags)?art")
"""May as well be a category or a channel."""
WAY_OF_SELLING = NamePattern(
    r"(cash|card|credit|debit)(card|sale)|cash|card|retail|wholesale|b2[bc]|online|offline|web|app|pos|(in)?store|phone"
    r"|(dine|eat)in|take(away|out)|delivery|pickup|regular|normal|standard|promo(tion)?|new|open|paid|done|payment"
)
PARENT_LINE = NamePattern(r"(configurable|bundle|kit)(product|item)?|parent")
PART_LINE = NamePattern(r"(simple|virtual)(product)?|(kit|bundle)?(component|member)|child")
PARENT_LINK = NamePattern(r"(order)?(item)?parent(order)?(item|line|lineitem)(id|no|number)")
"""Of a column that ties a part's line to its parent's."""
OTHER_BUSINESS = NamePattern(
    r"purchase|payment|receipt|journal|contra|debitnote|transfer|adjustment|shipping|fee|tax|tip"
)
"""Of a value under a type, beside one that says "sale"."""


def is_not_demand(name: str) -> bool:
    """ "Tax" and "Refunded quantity" are not, while "Sales incl. tax" and "Quantity (- Refund)" may be."""
    return _NOT_DEMAND(re.split(r"(?i)\(-|\b(net of|less|minus|incl|excl|after|before|with)", name)[0])


def is_covariate(name: str) -> bool:
    return any(pattern(name) for pattern in (PRICE, DISCOUNT, OPEN, LISTED, PLANNED, STOCKOUT, OBSERVED))


def is_familiar(name: str) -> bool:
    return any(pattern.exactly(name) for pattern in (DATE, STORE, ITEM, SERIES, QUANTITY, TURNOVER, PRICE))
