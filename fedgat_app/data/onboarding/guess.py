"""Which of a folder's tables are accounts, transfers and cases, and what their columns mean."""

import re
from dataclasses import dataclass, field

import pyarrow as pa

from fedgat_app.data.onboarding.survey import DATE, NUMBER, FileGroup, words
from fedgat_app.data.read.text import sql_text

# Words that give a column's meaning away, the surest first.
PAYER = "payer sender source src debtor originator orig origin from"
PAYEE = "payee receiver recipient target beneficiary creditor dest destination dst to"
BANK = "bank institution bic"
ACCOUNT = "account acct iban customer client node"
OTHER_PARTY = "counterparty counter contra other"
REFERENCE = "ref reference id transaction txn tx transfer"
AMOUNT = "amount amt value sum"
TIME = "booked booking timestamp datetime date time posted opened created dt step"
LABEL = "fraud fraudulent laundering illicit sar suspicious label class"
CASE_FILE = f"{LABEL} case cases frauds confirmed labels classes sars"
LINK = "card email phone device address addr ip"
NOT_AN_END = f"{BANK} {AMOUNT} balance currency country type date time"
DEBIT_WORDS = {"d", "dr", "db", "debit", "dbit", "out"}
CREDIT_WORDS = {"c", "cr", "credit", "crdt", "in"}
MINUS = "[-−(]"  # how a negative amount shows


@dataclass
class TableGuess:
    """`[nodes]` or `[edges]` in the making. It gets a query only if it needs one."""

    kind: str
    group: FileGroup
    keys: dict[str, str | None] = field(default_factory=dict)  # key of site.toml -> column
    parties: list[str] = field(default_factory=list)  # the file's two columns of accounts
    rows: str = ""  # SQL that stands in for the group's files
    derived: dict[str, str] = field(default_factory=dict)  # new column -> SQL
    joins: list[str] = field(default_factory=list)
    filters: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # become comments for the user

    def derive(self, key: str, name: str, sql: str) -> None:
        """Add a column that `sql` computes, under a name not yet taken, and give it to `key`."""
        while name in (column.lower() for column in self.group.cells.column_names):
            name += "_"
        self.derived[name] = sql
        self.keys[key] = name


def guess_tables(groups: list[FileGroup]) -> tuple[list[TableGuess], list[FileGroup]]:
    """`[nodes]` and `[edges]`, or one of them, and the groups that neither uses.

    `groups` come largest first. The largest is never taken for a case file by its name.
    """
    largest, *smaller = groups
    candidates = [largest, *(group for group in smaller if not _is_named_for_cases(group))]
    edges = _first_edges(candidates)
    if edges:
        nodes = _guess_nodes([group for group in candidates if group is not edges.group], edges)
    else:
        nodes = _nodes_without_edges(largest)
    drafts = [draft for draft in (nodes, edges) if draft]
    spare = [group for group in groups if all(group is not draft.group for draft in drafts)]
    cases = _add_label(drafts, spare)
    if edges and not nodes and "label" not in edges.keys:
        for group in spare:
            if nodes := _nodes_from_cases(edges, group):
                drafts, cases = [nodes, edges], group
                break
    if not any("label" in draft.keys for draft in drafts):
        drafts[-1].remarks.append("No labels were found. Name their column with `label`.")
    return drafts, [group for group in spare if group is not cases]


def guess_inputs(draft: TableGuess) -> tuple[list[str], list[str], list[str]]:
    """Of the columns that have no role: the features, the categories, and possible links."""
    group = draft.group
    # Ids would be learned by heart, and a column named after fraud may give the label away.
    unsafe = group.named(
        f"{LABEL} {ACCOUNT} id ref index confirmed split", unless="type age balance"
    )
    links = group.named(LINK, unless="type") if draft.kind == "nodes" else []
    usable = [name for name in group.free if name not in unsafe and group.sample(name)]
    usable = [name for name in usable if not group.holds(name, DATE)]
    features = [name for name in usable if name not in links and group.holds(name, NUMBER)]
    most_values = min(1000, max(group.cells.num_rows // 2, 2))
    categories = [
        name for name in usable if name not in features and len(group.values(name)) <= most_values
    ]
    return features, categories, links


def _is_named_for_cases(group: FileGroup) -> bool:
    return bool(words(group.pattern) & set(CASE_FILE.split()))


def _first_edges(groups: list[FileGroup]) -> TableGuess | None:
    """The first group whose rows have two parties, as `[edges]`."""
    for group in groups:
        if edges := _guess_edges(group):
            return edges
    return None


def _guess_edges(group: FileGroup) -> TableGuess | None:
    """The group as `[edges]`, if its rows have two parties."""
    draft = TableGuess("edges", group)
    payers = group.named(PAYER, unless=NOT_AN_END)
    payees = group.named(PAYEE, unless=NOT_AN_END)
    parties = group.named(OTHER_PARTY, unless=NOT_AN_END)
    accounts = group.named(ACCOUNT, unless=f"{NOT_AN_END} {OTHER_PARTY}")
    parties.sort(key=lambda name: "name" in words(name))  # a party's number before its name
    if payers and payees and payers[0] != payees[0]:
        draft.parties = [payers[0], payees[0]]
    elif accounts and parties:
        draft.parties = [accounts[0], parties[0]]
    elif len(accounts) == 2 and words(accounts[0]) == words(accounts[1]):  # Account, Account.1
        draft.parties = accounts
    else:
        return None
    group.claimed.update(draft.parties)
    if draft.parties[1] in parties:
        _derive_from_statement(draft, *draft.parties)
    else:
        draft.keys |= {"source": draft.parties[0], "target": draft.parties[1]}
    for key, side in (("source-site", PAYER), ("target-site", PAYEE)):
        draft.keys[key] = group.claim(n for n in group.named(BANK) if n in group.named(side))
    draft.keys["time"] = _claim_time(group)
    if "amount" not in draft.keys:
        draft.keys["amount"] = group.claim(_numbers_named(group, AMOUNT))
    if "id" not in draft.keys:
        draft.keys["id"] = group.claim(
            filter(group.is_unique, group.named(REFERENCE, unless=AMOUNT))
        )
    return draft


def _derive_from_statement(draft: TableGuess, account: str, party: str) -> None:
    """Turn rows of (account, counterparty, money out or in) into payer and payee."""
    outgoing, amount = _direction_and_amount(draft, account)
    payer = f"if({outgoing}, {_sql_cell(account)}, {_sql_cell(party)})"
    payee = f"if({outgoing}, {_sql_cell(party)}, {_sql_cell(account)})"
    draft.derive("source", "payer", payer)
    draft.derive("target", "payee", payee)
    if amount:
        draft.derive("amount", "moved", f"regexp_replace({amount}, '^[-−(]|[-)]$', '', 'g')")
    draft.remarks.append("A statement: on a debit the account pays, and on a credit it is paid.")
    group = draft.group
    reference = group.claim(
        name
        for name in group.named(REFERENCE, unless=f"{AMOUNT} date time")
        if not group.cells[name].null_count and 2 * len(group.values(name)) >= group.cells.num_rows
    )
    draft.keys["id"] = reference
    if reference:
        draft.filters.append(
            f"qualify row_number() over (partition by {_sql_cell(reference)}, {payer}, {payee}\n"
            f"    order by {_sql_cell(account)} = {payer} desc) = 1"
        )
        draft.remarks.append(
            f"A transfer between two own accounts, listed twice under one {reference}, counts once."
        )


def _direction_and_amount(draft: TableGuess, account: str) -> tuple[str, str | None]:
    """SQL for whether a statement's row is a debit, and for its amount if a column has it.

    The direction comes from two amount columns, or else a column of words, or else a sign.
    """
    group = draft.group
    debit = _numbers_named(group, "debit withdrawal withdrawals out")
    credit = _numbers_named(group, "credit deposit deposits in")
    amounts = _numbers_named(group, AMOUNT)
    direction = group.claim(name for name in group.free if _holds_directions(group, name))
    if debit and credit:
        group.claimed |= {debit[0], credit[0]}
        outgoing = f"regexp_matches({_sql_cell(debit[0])}, '[1-9]')"  # neither empty nor 0.00
        return outgoing, f"if({outgoing}, {_sql_cell(debit[0])}, {_sql_cell(credit[0])})"
    amount = group.claim(amounts)
    if direction:
        debit_words = ", ".join(map(sql_text, sorted(DEBIT_WORDS)))
        outgoing = f"lower({_sql_cell(direction)}) in ({debit_words})"
    elif amount and any(re.search(MINUS, cell) for cell in group.sample(amount)):
        outgoing = f"regexp_matches({_sql_cell(amount)}, '{MINUS}')"
    else:
        draft.remarks.append(f"No column tells debits from credits: {account} always pays.")
        outgoing = "true"
    return outgoing, _sql_cell(amount) if amount else None


def _numbers_named(group: FileGroup, hints: str) -> list[str]:
    return [name for name in group.named(hints) if group.holds(name, NUMBER)]


def _holds_directions(group: FileGroup, column: str) -> bool:
    found = {cell.lower() for cell in group.sample(column)}
    return bool(found) and found <= DEBIT_WORDS | CREDIT_WORDS


def _guess_nodes(groups: list[FileGroup], edges: TableGuess) -> TableGuess | None:
    """The first group with a row for each account, as `[nodes]`."""
    for group in groups:
        key = group.key_into(_account_ids(edges)) or next(iter(group.named(ACCOUNT)), None)
        if key and group.is_unique(key):
            group.claim([key])
            return TableGuess("nodes", group, keys={"id": key, "time": _claim_time(group)})
    return None


def _nodes_without_edges(group: FileGroup) -> TableGuess:
    """A group as `[nodes]` where there are no transfers. It need not have an id."""
    key = group.claim(filter(group.is_unique, group.named(f"{REFERENCE} {ACCOUNT}", unless=AMOUNT)))
    return TableGuess("nodes", group, keys={"id": key, "time": _claim_time(group)})


def _nodes_from_cases(edges: TableGuess, cases: FileGroup) -> TableGuess | None:
    """`[nodes]` made of the transfers' ends, where cases name accounts but no file lists them."""
    key = cases.key_into(_account_ids(edges))
    if not key:
        return None
    pattern = edges.group.pattern
    ends = [f"select {_sql_name(end)} as account from {sql_text(pattern)}" for end in edges.parties]
    group = FileGroup(pattern, pa.table({"account": _account_ids(edges)}), claimed={"account"})
    rows = "(" + "\n    union ".join(ends) + ")"
    draft = TableGuess("nodes", group, keys={"id": "account"}, rows=rows)
    _join_cases(draft, "account", cases, key)
    draft.filters.append("where t.account is not null")
    return draft


def _account_ids(edges: TableGuess) -> pa.Array:
    """The accounts that the transfers name."""
    return pa.concat_arrays([edges.group.values(name) for name in edges.parties])


def _claim_time(group: FileGroup) -> str | None:
    """Claim the likeliest time column: one of dates before one of numbers."""
    hinted = group.named(TIME, unless=f"{LABEL} birth dob closed confirmed")
    return group.claim(
        [name for name in hinted if group.holds(name, DATE)]
        + [name for name in hinted if group.holds(name, NUMBER)]
    )


def _add_label(drafts: list[TableGuess], spare: list[FileGroup]) -> FileGroup | None:
    """Find the labels in a table, or else in a case file, which is then returned."""
    for draft in reversed(drafts):
        group = draft.group
        label = group.claim(filter(group.yes_or_no_values, group.named(LABEL)))
        if label:
            draft.keys["label"] = label
            return None
    for cases in spare:
        for draft in reversed(drafts):
            own_id = draft.keys.get("id")
            if not own_id:
                continue
            key = cases.key_into(draft.group.values(own_id))
            if key:
                _join_cases(draft, own_id, cases, key)
                return cases
    return None


def _join_cases(draft: TableGuess, own_id: str, cases: FileGroup, key: str) -> None:
    """Take a table's labels from a case file, whose column `key` holds values of `own_id`."""
    cases.claim([key])
    label = cases.claim(filter(cases.yes_or_no_values, cases.named(f"{LABEL} confirmed")))
    known = cases.claim(name for name in cases.free if cases.holds(name, DATE))
    taken = [f"{_sql_name(key)} as id"]
    if label:
        taken.append(f"max({_sql_name(label)}) as label")
    if known:
        taken.append(f"min({_sql_name(known)}) as known")
    listed = f"select {', '.join(taken)} from {sql_text(cases.pattern)} group by {_sql_name(key)}"
    draft.joins.append(f"left join ({listed}) c\n    on c.id = {_sql_cell(own_id)}")
    verdicts = cases.yes_or_no_values(label) if label else None
    if verdicts and 0 in verdicts:  # the file lists cleared cases too
        draft.derive("label", "fraud", "c.label")
        draft.remarks.append(f"Rows that {cases.pattern} does not list are unlabelled.")
    else:
        is_fraud = "if(c.id is null, 'no', c.label)" if label else "c.id is not null"
        draft.derive("label", "fraud", is_fraud)
        draft.remarks.append(
            f"{cases.pattern} is taken to list every known fraud: other rows are clean."
        )
    if cases.free and not label:
        draft.remarks.append(
            f"If its column {' or '.join(cases.free)} marks cleared cases, leave those out with "
            "a `where` before `group by`."
        )
    if known:
        draft.derive("label-time", "confirmed", "c.known")


def _sql_name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _sql_cell(column: str) -> str:
    """SQL for a column of the main table, which a drafted query calls t."""
    return f"t.{_sql_name(column)}"
