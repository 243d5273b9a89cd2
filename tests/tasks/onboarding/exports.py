"""Simulated order lines, laid out in the manner of various shop systems. Each style gives its table and the answer."""

import numpy as np
import pandas as pd

PRODUCTS = ["Rye loaf", "Plum jam", "Green tea", "Oat bar", "Sea salt", "Olive oil", "Fig roll", "Goat cheese"]


def order_lines(seed=0, orders=240, days=30, products=8):
    random = np.random.default_rng(seed)
    placed = pd.Timestamp("2025-03-01") + pd.to_timedelta(np.sort(random.integers(0, days * 600, orders)) * 2.4, "min")
    table = pd.DataFrame(
        {
            "order": np.arange(orders) + 5001,
            "at": placed.floor("s"),
            "shop": random.integers(0, 2, orders),
            "buyer": random.integers(0, orders // 6, orders),
            "clerk": random.integers(0, 3, orders),
            "cancelled": random.random(orders) < 0.08,
            "delay": pd.to_timedelta(random.integers(0, 4, orders), "D"),
            "item": [random.choice(products, random.integers(1, 4), replace=False) for _ in range(orders)],
        }
    ).explode("item", ignore_index=True)
    item, position = table["item"].astype(int), table.groupby("order").cumcount()
    table = table.assign(item=item, position=position, first=position == 0, price=2.25 + 1.5 * item)
    return table.assign(
        qty=random.geometric(0.55, len(table)),
        voided=random.random(len(table)) < 0.05,
        name=[PRODUCTS[at % 8] + f" {at // 8}" * (at > 7) for at in item],
        sku=[f"ZX-{310 + 7 * at}" for at in item],
        amount=lambda lines: lines["qty"] * lines["price"],
    )


def on(lines, spelling="%Y-%m-%d", later=False):
    return (lines["at"] + lines["delay"] if later else lines["at"]).dt.strftime(spelling)


def pick(column, *choices):
    return column.astype(int).map(dict(enumerate(choices)))


def first(lines, column):
    return column.astype(str).where(lines["first"], "")


def of_order(lines, column):
    return lines.groupby("order")[column].transform("sum")


def shopify(t):
    cancelled = on(t, "%Y-%m-%d %H:%M:%S +0100", later=True).where(t.cancelled, "")
    table = {
        "Name": "#" + t.order.astype(str),
        "Email": "b" + t.buyer.astype(str) + "@example.com",
        "Financial Status": first(t, pick(t.cancelled, "paid", "voided")),
        "Fulfilled at": first(t, on(t, "%Y-%m-%d %H:%M:%S +0100", later=True)),
        "Total": first(t, of_order(t, "amount")),
        "Discount Amount": first(t, t.clerk),
        "Created at": on(t, "%Y-%m-%d %H:%M:%S +0100"),
        "Lineitem quantity": t.qty,
        "Lineitem name": t.name,
        "Lineitem price": t.price,
        "Lineitem sku": t.sku.where(t["item"] > 1, ""),
        "Lineitem fulfillment status": pick(t.clerk, "fulfilled", "pending", "fulfilled"),
        "Cancelled at": first(t, cancelled),
        "Vendor": pick(t["item"] % 2, "Mill", "Farm"),
        "Location": first(t, pick(t.shop, "Quay", "Hill")),
    }
    return table, ["Lineitem name"], "Created at", "Lineitem quantity", ~t.cancelled


def woocommerce(t):
    table = {
        "Order Number": t.order,
        "Order Status": pick(t.cancelled * (1 + t.order % 2), "wc-completed", "wc-cancelled", "wc-failed"),
        "Order Date": on(t, "%Y-%m-%d %H:%M"),
        "Completed Date": on(t, "%Y-%m-%d %H:%M", later=True),
        "First Name (Billing)": "B" + t.buyer.astype(str),
        "Payment Method Title": pick(t.clerk, "Card", "Cash on delivery", "Bank"),
        "Order Total Amount": of_order(t, "amount"),
        "Total items": of_order(t, "qty"),
        "Item #": t.position + 1,
        "SKU": t.sku,
        "Item Name": t.name,
        "Quantity (- Refund)": t.qty,
        "Item Cost": t.price,
    }
    return table, ["SKU"], "Order Date", "Quantity (- Refund)", ~t.cancelled


def square(t):
    table = {
        "Date": on(t, "%m/%d/%y"),
        "Time": on(t, "%H:%M:%S"),
        "Category": pick(t["item"] % 2, "Draft", "Food"),
        "Item": t.name + pick(t.voided, "", " (Voided)"),
        "Qty": t.qty.astype(float),
        "Price Point Name": "Regular",
        "SKU": "",
        "Gross Sales": t.amount.map("${:.2f}".format),
        "Discounts": "$0.00",
        "Transaction ID": (t.order * 7919).map("t{:x}Q".format),
        "Event Type": "Payment",
        "Location": pick(t.shop, "Quay", "Hill"),
        "Unit": "ea",
        "Count": t.qty,
    }
    return table, ["Item", "Location"], "Date", "Qty", ~t.voided


def lightspeed(t):
    table = {
        "Sale ID": t.order,
        "Date": on(t, "%b %d, %Y %I:%M %p"),
        "Description": t.name,
        "System ID": 210000000001 + t["item"],
        "Qty": t.qty,
        "Retail": t.price,
        "Subtotal": t.amount,
        "Customer": ("C" + t.buyer.astype(str)).where(t.buyer < 12, ""),
        "Employee": pick(t.clerk, "E1", "E2", "E3"),
        "Shop": pick(t.shop, "Quay", "Hill"),
        "Voided": pick(t.cancelled, "No", "Yes"),
    }
    return table, ["Description", "Shop"], "Date", "Qty", ~t.cancelled


def odoo(t):
    table = {
        "Order Reference": first(t, "S0" + t.order.astype(str)),
        "Order Date": first(t, on(t, "%Y-%m-%d %H:%M:%S")),
        "Customer": first(t, "C" + t.buyer.astype(str)),
        "Salesperson": first(t, pick(t.clerk, "E1", "E2", "E3")),
        "Status": first(t, pick(t.cancelled * (1 + t.order % 2), "Sales Order", "Cancelled", "Quotation")),
        "Order Lines/Product": "[" + t.sku + "] " + t.name,
        "Order Lines/Quantity": t.qty,
        "Order Lines/Delivery Quantity": t.qty * (t.clerk > 0),
        "Order Lines/Unit Price": t.price,
    }
    return table, ["Order Lines/Product"], "Order Date", "Order Lines/Quantity", ~t.cancelled


def amazon(t):
    table = {
        "amazon-order-id": "114-" + t.order.astype(str) + "-77",
        "order-item-id": 60000000000000 + 13 * t.index,
        "purchase-date": on(t, "%Y-%m-%dT%H:%M:%S-08:00"),
        "last-updated-date": on(t, "%Y-%m-%dT%H:%M:%S-08:00", later=True),
        "order-status": pick(t.cancelled, "Shipped", "Cancelled"),
        "product-name": t.name,
        "sku": t.sku,
        "quantity-purchased": t.qty,
        "quantity-to-ship": t.qty * (t.clerk == 0),
        "item-price": t.amount,
        "shipping-price": 3.5 * t.shop,
        "ship-state": pick(t.clerk, "CA", "NY", "TX"),
        "promotion-ids": pick(t.shop, "", "Free shipping"),
    }
    return table, ["sku"], "purchase-date", "quantity-purchased", ~t.cancelled


def marketplace_payments(t):
    is_sale = ~t.voided
    table = {
        "date/time": on(t, "%b %d, %Y %I:%M:%S %p PST"),
        "settlement id": 9100 + t["at"].dt.day // 14,
        "type": pick(t.voided, "Order", "Service Fee"),
        "order id": t.order.astype(str).where(is_sale, ""),
        "sku": t.sku.where(is_sale, ""),
        "description": t.name.where(is_sale, "Advertising"),
        "quantity": t.qty.astype(str).where(is_sale, ""),
        "product sales": t.amount,
    }
    return table, ["sku"], "date/time", "quantity", is_sale


def sap(t):
    table = {
        "Sales Document": t.order,
        "Item": 10 * t.position + 10,
        "Document Date": on(t, "%d.%m.%Y"),
        "Delivery Date": on(t, "%d.%m.%Y", later=True),
        "Sold-To Party": 100200 + t.buyer,
        "Material": 4000100 + t["item"],
        "Material Description": t.name,
        "Plant": 1010 + 10 * t.shop,
        "Order Quantity": t.qty.map("{},000".format),
        "Confirmed Quantity": (t.qty * (t.clerk > 0)).map("{},000".format),
        "Net Value": t.amount.map("{:.2f}".format).str.replace(".", ","),
    }
    return table, ["Material", "Plant"], "Document Date", "Order Quantity", t.qty > 0


def tally(t):
    table = {
        "Date": on(t, "%d-%b-%y"),
        "Party Name": "Trader " + t.buyer.astype(str),
        "Vch Type": pick(t.cancelled, "Sales", "Purchase"),
        "Vch No.": t.order,
        "Stock Item": t.name,
        "Billed Qty": t.qty,
        "Rate": t.price,
        "Amount": t.amount,
    }
    return table, ["Stock Item"], "Date", "Billed Qty", ~t.cancelled


def toast(t):
    table = {
        "Location": "Quay",
        "Order #": t.groupby(t["at"].dt.date).order.rank(method="dense").astype(int),
        "Sent Date": on(t, "%m/%d/%Y %H:%M"),
        "Order Date": on(t, "%m/%d/%Y %H:%M"),
        "Server": pick(t.clerk, "E1", "E2", "E3"),
        "Item Selection Id": 900000 + t.index,
        "Item Id": 500000000000000000,
        "Menu Item": t.name,
        "Net Price": t.amount,
        "Qty": t.qty,
        "Void?": pick(t.voided, "FALSE", "TRUE"),
    }
    return table, ["Location", "Menu Item"], "Order Date", "Qty", ~t.voided


def variants(t):
    table = {
        "Day": on(t),
        "Product ID": 70 + t["item"] // 4,
        "Product title": pick(t["item"] // 4, "Shirt", "Cap"),
        "Variant SKU": t.sku,
        "Net items sold": t.qty,
        "Net sales": t.amount,
    }
    return table, ["Variant SKU"], "Day", "Net items sold", t.qty > 0


def unknown_language(t):
    table = {
        "Tosite": t.order,
        "Toimitettu": on(t, "%d.%m.%Y", later=True),
        "Pvm": on(t, "%d.%m.%Y"),
        "Myyjä": pick(t.clerk, "E1", "E2", "E3"),
        "Asiakas": "C" + t.buyer.astype(str),
        "Nimike": t.name,
        "Hinta": 4 * t.price,
        "Määrä": t.qty,
        "Yhteensä": 4 * t.amount,
    }
    return table, ["Nimike"], "Pvm", "Määrä", t.qty > 0


def no_price_column(t):
    table = {"A": on(t, "%Y%m%d"), "B": pick(t.clerk, "E1", "E2", "E3"), "C": t.name, "D": t.amount, "E": t.qty}
    return table, ["C"], "A", "E", t.qty > 0


def date_shown_once(t):
    days = on(t)
    table = {"Date": days.where(days != days.shift(), ""), "Product": t.name, "Units": t.qty, "Value": t.amount}
    return table, ["Product"], "Date", "Units", t.qty > 0


def zettle(t):
    table = {
        "Date": on(t),
        "Receipt number": t.order,
        "Name": t.name,
        "Variant": pick(t.clerk, "", "Small", "Large"),
        "Quantity": t.qty,
        "Price (GBP)": t.price + t.clerk,
        "SKU": "",
    }
    return table, ["Name"], "Date", "Quantity", t.qty > 0


def two_decimal_marks(t):
    price = t.price.map("{:.2f} €".format).str.replace(".", ",")
    table = {"date": on(t), "ticket_number": t.order * 1.0, "article": t.name, "Quantity": t.qty * 1.0, "price": price}
    return table, ["article"], "date", "Quantity", t.qty > 0


def wholesaler(t):
    table = {
        "Invoice/Item Number": "INV-" + t.index.astype(str),
        "Date": on(t, "%m/%d/%Y"),
        "Store Number": 2500 + t.shop,
        "Item Number": 11000 + t["item"],
        "Pack": 6 + 6 * (t["item"] % 2),
        "Bottles Sold": t.qty,
        "Sale (Dollars)": t.amount,
        "Volume Sold (Liters)": t.qty * 0.75,
    }
    return table, ["Item Number", "Store Number"], "Date", "Bottles Sold", t.qty > 0


def some_barcodes_rounded(t):
    table = {
        "Datum": on(t, "%d.%m.%Y"),
        "Bon": t.order,
        "EAN": (4001 + t["item"]).astype(str).where(t["item"] % 2 == 0, "4,00123E+12"),
        "Bezeichnung": t.name,
        "Menge": t.qty,
        "Storno": pick(t.voided, "", "X"),
        "Is Test": pick(t.cancelled, "0", "1"),
    }
    return table, ["Bezeichnung"], "Datum", "Menge", ~t.voided & ~t.cancelled


def category_only(t):
    table = {
        "Date": on(t),
        "Customer ID": "C" + t.buyer.astype(str),
        "Gender": pick(t.shop, "F", "M"),
        "Product Category": pick(t["item"] % 3, "Home", "Food", "Toys"),
        "Quantity": t.qty,
    }
    return table, ["Product Category"], "Date", "Quantity", t.qty > 0


def credit_memos(t):
    table = {
        "Document Type": pick(t.cancelled, "Invoice", "Credit Memo"),
        "Document No.": t.order,
        "Posting Date": on(t, "%d.%m.%Y"),
        "Description": t.name,
        "Quantity": t.qty,
        "Line Amount": t.amount,
    }
    return table, ["Description"], "Posting Date", "Quantity", ~t.cancelled


def positive_returns(t):
    table = {
        "Date": on(t),
        "Item": t.sku,
        "Qty": t.qty,
        "Amount": t.amount.where(~t.voided, -t.amount),
        "Discount Amount": -0.5 * (t.clerk == 0),
        "IsReturn": t.cancelled.astype(int),
    }
    return table, ["Item"], "Date", "Qty", ~t.voided & ~t.cancelled


def magento_items(t):
    """A product with options has a line of its own, with the price, above that of the part that is in stock."""
    lines = t.loc[t.index.repeat(1 + (t["item"] % 3 == 0))]
    is_part, is_parent = lines.index.duplicated(), lines.index.duplicated(keep="last")
    lines = lines.reset_index(drop=True)
    table = {
        "item_id": lines.index + 1,
        "order_id": lines.order,
        "parent_item_id": pd.Series(lines.index.astype(str)).where(is_part, "NULL"),
        "created_at": on(lines, "%Y-%m-%d %H:%M:%S"),
        "product_type": pick(is_parent * (1 + lines["item"] % 2), "simple", "configurable", "bundle"),
        "sku": lines.sku,
        "name": lines.name,
        "qty_ordered": lines.qty.map("{}.0000".format),
        "price": lines.price.mask(is_part, 0),
        "row_total": lines.amount.mask(is_part, 0),
    }
    return pd.DataFrame(table)


def database_dump(t):
    cancelled = on(t, "%Y-%m-%d %H:%M:%S", later=True).where(t.cancelled | t.voided, "NULL")
    table = {"created_at": on(t), "sku": t.sku, "qty": t.qty, "cancelled_at": cancelled}
    return table, ["sku"], "created_at", "qty", ~t.cancelled & ~t.voided


STYLES = [shopify, woocommerce, square, lightspeed, odoo, amazon, marketplace_payments, sap, tally, toast]
STYLES += [variants, unknown_language, no_price_column, date_shown_once, zettle, two_decimal_marks, wholesaler]
STYLES += [some_barcodes_rounded, category_only, credit_memos, positive_returns, database_dump]
