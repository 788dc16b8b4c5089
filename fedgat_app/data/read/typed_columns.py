"""One table's named columns, typed and checked, in the order of its rows."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.arrays import Index, Matrix
from fedgat_app.data.ledger import Category, SplitCodes
from fedgat_app.data.read import cells
from fedgat_app.data.read.conventions import Doubles
from fedgat_app.data.read.date_cells import holds_dates, read_dates
from fedgat_app.data.read.files import is_pattern, matches, natural_order
from fedgat_app.data.read.number_cells import read_numbers
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import all_different, distinct, fold
from fedgat_app.data.spec import TableSpec
from fedgat_app.errors import FedGATError

TIME_ROLES = ("time", "label-time")
END_ROLES = ("source", "target", "source-site", "target-site")
MAX_ID_BYTES = 2**31 - 2  # what one Arrow array of text holds


@dataclass(frozen=True)
class TypedColumns:
    """The values of `[nodes]` or `[edges]`. What site.toml does not name is absent.

    The defaults are those of a table that the site does not have.
    """

    ids: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    ids_given: bool = False  # or else they are row numbers
    spelling: dict[str, str] = field(default_factory=dict)  # role -> its column's name
    # By role: the ends of a transfer, and who holds them.
    ends: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    # By role: time, label-time, amount.
    quantities: dict[str, Doubles] = field(default_factory=dict)
    # By role, for time columns that are not blank: True for dates, False for numbers.
    dated: dict[str, bool] = field(default_factory=dict)
    numbers: dict[str, Doubles] = field(default_factory=dict)
    categories: dict[str, Category] = field(default_factory=dict)
    links: dict[str, Index] = field(default_factory=dict)
    labels: Matrix | None = None
    split: SplitCodes | None = None


def read_columns(
    sheet: Sheet, table: TableSpec, time_unit: float | None, notes: list[str]
) -> TypedColumns:
    """Find, check and type the columns that `table` names. Remarks are added to `notes`."""
    roles = {key: sheet.find(name, key) for key, name in table.roles.items()}
    labels = [sheet.find(name, "label") for name in table.labels]
    links = {" + ".join(link): [sheet.find(name, "links") for name in link] for link in table.links}
    features, categories = _features_and_categories(sheet, table, {*roles.values(), *labels})
    inputs = {
        "features": list(features.values()),
        "categories": list(categories.values()),
        "links": [column for link in links.values() for column in link],
    }
    inputs |= {key: [column] for key, column in roles.items() if key != "label-time"}
    _refuse_misuse(sheet, roles, labels, inputs)
    _note_repeated_names(sheet, inputs, notes)
    if labels and not len(sheet):
        raise FedGATError(f"{sheet.title} has no rows.")

    is_dated = {
        key: holds_dates(sheet.cells[roles[key]], table, has_unit=time_unit is not None)
        for key in TIME_ROLES
        if key in roles
    }
    dates = read_dates(sheet, [roles[key] for key in is_dated if is_dated[key]], table)
    numeric = [roles[key] for key in (*TIME_ROLES, "amount") if key in roles]
    numeric = [column for column in numeric if column not in dates]
    numbers = read_numbers(sheet, [*numeric, *features.values()], table)
    quantities = {}
    for key, dated in is_dated.items():
        if dated:
            quantities[key] = dates[roles[key]]
        else:
            quantities[key] = numbers[roles[key]] * (time_unit or 1)
    if "amount" in roles:
        quantities["amount"] = numbers[roles["amount"]]
    spelling = dict(roles)
    if labels:
        spelling["label"] = labels[0]
    return TypedColumns(
        ids=_given_ids(sheet, roles["id"]) if "id" in roles else _row_numbers(sheet, notes),
        ids_given="id" in roles,
        spelling=spelling,
        ends={key: cells.read_ids(sheet, roles[key]) for key in END_ROLES if key in roles},
        quantities=quantities,
        dated={key: dated for key, dated in is_dated.items() if dated is not None},
        numbers={name: numbers[column] for name, column in features.items()},
        categories={name: cells.read_category(sheet, each) for name, each in categories.items()},
        links={name: cells.read_link(sheet, link) for name, link in links.items()},
        labels=np.stack([cells.read_label(sheet, each) for each in labels], 1) if labels else None,
        split=cells.read_split(sheet, roles["split"]) if "split" in roles else None,
    )


def _note_repeated_names(sheet: Sheet, inputs: dict[str, list[str]], notes: list[str]) -> None:
    """Note each column in use that shares its header with one that is not."""
    used = {column for columns in inputs.values() for column in columns}
    for column in sorted(used):
        twin = sheet.names.get(f"{fold(column)}.1")
        if twin and twin not in used:
            notes.append(f"{column!r} is the first column of that name; the second is {twin!r}.")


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
                column = sheet.find(name, key)
                if column not in chosen[key].values():
                    chosen[key][name] = column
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
    """Refuse an input that is a label or its time, and one column for both ends of a transfer."""
    for key, columns in inputs.items():
        for column in columns:
            # Labels that are known at once have the row's own time as their `label-time`.
            reveals = column == roles.get("label-time") and column != roles.get("time")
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
    """The `id` column, which may have no blank and no repeat."""
    ids = cells.read_ids(sheet, column)
    if ids.null_count:
        raise sheet.error(pc.index(ids.is_null(), True).as_py(), column, "cannot be an id.")
    if not all_different(ids):
        # Codes count up in order of first appearance, until a value comes again.
        codes, _ = distinct(ids)
        again = int(np.argmax(codes != np.arange(len(codes))))
        first = int(codes[again])
        _refuse_join_repeat(sheet, again, first)
        raise sheet.error(again, column, f"is already the id of {sheet.place(first)}.")
    if ids.nbytes > MAX_ID_BYTES:
        raise FedGATError(f"{sheet.title}: the ids in {column!r} pass the limit of 2 GiB in all.")
    return ids.combine_chunks()


def _row_numbers(sheet: Sheet, notes: list[str]) -> pa.Array:
    """Ids for a table with no `id` column: each row's number in its files, from 1."""
    origin = np.arange(len(sheet)) if sheet.origin is None else sheet.origin
    repeated = np.flatnonzero(np.diff(origin) == 0)
    if len(repeated):
        first = int(repeated[0])
        _refuse_join_repeat(sheet, first + 1, first)
    if sheet.from_query and sheet.origin is None:
        notes.append("With no `id`, ids count the query's rows, which are not those of one file.")
    return pc.cast(pa.array(origin + 1), pa.string())


def _refuse_join_repeat(sheet: Sheet, row: int, earlier: int) -> None:
    """If two rows are one row of a file, say so: the mistake is in a join."""
    if sheet.origin is not None and sheet.origin[row] == sheet.origin[earlier]:
        raise FedGATError(
            f"{sheet.title} gives {sheet.place(row)} more than once, so its id is a duplicate. "
            "A joined file probably lists the row twice. If repeats are meant, give each its "
            "own `id`."
        )
