"""One table's named columns, typed and checked, in the order of its rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.data.ledger import Category
from fedgat_app.data.read import cells
from fedgat_app.data.read.files import is_pattern, matches, natural_order
from fedgat_app.data.read.quantities import Floats, holds_dates, read_dates, read_numbers
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import all_different, distinct, fold
from fedgat_app.data.spec import TableSpec
from fedgat_app.errors import FedGATError

TIME_ROLES = ("time", "label-time")
NAME_ROLES = ("source", "target", "source-site", "target-site")
MAX_ID_BYTES = 2**31 - 2  # what one Arrow array of text holds


@dataclass(frozen=True)
class TypedColumns:
    """The values of `[nodes]` or `[edges]`. What site.toml does not name is absent."""

    ids: pa.Array
    ids_given: bool
    spelling: dict[str, str]  # role -> the table's name for its column
    names: dict[str, pa.ChunkedArray]  # by role: the ends of a transfer, and who holds them
    quantities: dict[str, Floats]  # by role: time, label-time, amount
    dated: dict[str, bool]  # by role, for time columns that are not blank: dates or numbers?
    numbers: dict[str, Floats]
    categories: dict[str, Category]
    links: dict[str, NDArray[np.int64]]
    labels: NDArray[np.float32] | None
    split: NDArray[np.int8] | None


def read_columns(
    sheet: Sheet, table: TableSpec, time_unit: float | None, notes: list[str]
) -> TypedColumns:
    roles = {key: sheet.find(name, key) for key, name in table.roles.items()}
    labels = [sheet.find(name, "label") for name in table.labels]
    links = {" + ".join(link): [sheet.find(name, "links") for name in link] for link in table.links}
    features, categories = _features_and_categories(sheet, table, {*roles.values(), *labels})
    inputs = {
        "features": list(features.values()),
        "categories": list(categories.values()),
        "links": [column for link in links.values() for column in link],
    } | {key: [column] for key, column in roles.items() if key != "label-time"}
    _refuse_misuse(sheet, roles, labels, inputs)
    used = {column for named in inputs.values() for column in named}
    for column in sorted(used):
        twin = sheet.names.get(f"{fold(column)}.1")
        if twin and twin not in used:
            notes.append(f"{column!r} is the first column of that name; the second is {twin!r}.")
    if labels and not len(sheet):
        raise FedGATError(f"{sheet.title} has no rows.")

    kinds = {
        key: holds_dates(sheet.cells[roles[key]], table, time_unit is not None)
        for key in TIME_ROLES
        if key in roles
    }
    dates = read_dates(sheet, [roles[key] for key in kinds if kinds[key]], table)
    numeric = [roles[key] for key in (*TIME_ROLES, "amount") if key in roles]
    numeric = [column for column in numeric if column not in dates]
    numbers = read_numbers(sheet, [*numeric, *features.values()], table)
    quantities = {
        key: dates[roles[key]] if kind else numbers[roles[key]] * (time_unit or 1)
        for key, kind in kinds.items()
    }
    if "amount" in roles:
        quantities["amount"] = numbers[roles["amount"]]
    return TypedColumns(
        ids=_given_ids(sheet, roles["id"]) if "id" in roles else _row_numbers(sheet, notes),
        ids_given="id" in roles,
        spelling=roles | ({"label": labels[0]} if labels else {}),
        names={key: cells.read_ids(sheet, roles[key]) for key in NAME_ROLES if key in roles},
        quantities=quantities,
        dated={key: kind for key, kind in kinds.items() if kind is not None},
        numbers={name: numbers[column] for name, column in features.items()},
        categories={name: cells.read_category(sheet, each) for name, each in categories.items()},
        links={name: cells.read_link(sheet, link) for name, link in links.items()},
        labels=np.stack([cells.read_label(sheet, each) for each in labels], 1) if labels else None,
        split=cells.read_split(sheet, roles["split"]) if "split" in roles else None,
    )


def _features_and_categories(
    sheet: Sheet, table: TableSpec, with_roles: set[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Each list as name -> column. A wildcard takes only columns that nothing else names."""

    def is_wildcard(name: str) -> bool:
        return is_pattern(name) and fold(name) not in sheet.names

    lists = {"categories": table.categories, "features": table.features}
    taken = with_roles | {
        sheet.find(name, key) for key in lists for name in lists[key] if not is_wildcard(name)
    }
    in_order = sorted(sheet.names.values(), key=natural_order)
    chosen: dict[str, dict[str, str]] = {key: {} for key in lists}
    for key, names in lists.items():
        for name in names:
            if not is_wildcard(name):
                if sheet.find(name, key) not in chosen[key].values():
                    chosen[key][name] = sheet.find(name, key)
                continue
            found = [column for column in in_order if matches(fold(column), fold(name))]
            if not found:
                sheet.find(name, key)  # raises, with a suggestion
            chosen[key] |= {column: column for column in found if column not in taken}
            taken.update(found)
    return chosen["features"], chosen["categories"]


def _refuse_misuse(
    sheet: Sheet, roles: dict[str, str], labels: list[str], inputs: dict[str, list[str]]
) -> None:
    for key, columns in inputs.items():
        for column in columns:
            # Labels that are known at once have the row's own time as their `label-time`.
            reveals = column == roles.get("label-time") != roles.get("time")
            if column in labels or reveals:
                role = "label-time" if reveals else "label"
                raise FedGATError(
                    f"{sheet.title}: column {column!r} is the `{role}`, "
                    f"so it cannot be in `{key}` too: that would give the answer away."
                )
    if "source" in roles and roles["source"] == roles["target"]:
        raise FedGATError(
            f"{sheet.title}: `source` and `target` are both {roles['source']!r}. "
            f"If two columns have that name, the second is '{roles['source']}.1'."
        )


def _given_ids(sheet: Sheet, column: str) -> pa.Array:
    ids = cells.read_ids(sheet, column)
    if ids.null_count:
        raise sheet.error(pc.index(ids.is_null(), True).as_py(), column, "cannot be an id.")
    if not all_different(ids):
        # Codes count up in order of first appearance, until a value comes again.
        codes, _ = distinct(ids)
        again = int(np.argmax(codes != np.arange(len(codes))))
        _refuse_repeat(sheet, again, int(codes[again]))
        raise sheet.error(again, column, f"is already the id of {sheet.place(int(codes[again]))}.")
    if ids.nbytes > MAX_ID_BYTES:
        raise FedGATError(f"{sheet.title}: the ids in {column!r} pass the limit of 2 GiB in all.")
    return ids.combine_chunks()


def _row_numbers(sheet: Sheet, notes: list[str]) -> pa.Array:
    origin = np.arange(len(sheet)) if sheet.origin is None else sheet.origin
    for row in np.flatnonzero(np.diff(origin) == 0)[:1]:
        _refuse_repeat(sheet, int(row) + 1, int(row))
    if sheet.from_query and sheet.origin is None:
        notes.append("With no `id`, ids count the query's rows, which are not those of one file.")
    return pc.cast(pa.array(origin + 1), pa.string())


def _refuse_repeat(sheet: Sheet, row: int, earlier: int) -> None:
    """If two rows are one row of a file, say so: the mistake is in a join."""
    if sheet.origin is not None and sheet.origin[row] == sheet.origin[earlier]:
        raise FedGATError(
            f"{sheet.title} gives {sheet.place(row)} more than once, so its id is a duplicate. "
            "A joined file probably lists the row twice. If repeats are meant, give each its "
            "own `id`."
        )
