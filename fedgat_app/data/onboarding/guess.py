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
SHARED = "card email phone device address addr ip"
NOT_AN_END = f"{BANK} {AMOUNT} balance currency country type date time"
DEBIT_WORDS = {"d", "dr", "db", "debit", "dbit", "out"}
CREDIT_WORDS = {"c", "cr", "credit", "crdt", "in"}


@dataclass
class Guess:
    """`[nodes]` or `[edges]` in the making. It gets a query only if it needs one."""

    kind: str
    group: FileGroup
    keys: dict[str, str | None] = field(default_factory=dict)
    parties: list[str] = field(default_factory=list)  # the file's two columns of accounts
    rows: str = ""  # SQL that stands in for the group's files
    derived: dict[str, str] = field(default_factory=dict)  # new column -> SQL
    joins: list[str] = field(default_factory=list)
    filters: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def derive(self, key: str, name: str, sql: str) -> None:
        while name in (column.lower() for column in self.group.cells.column_names):
            name += "_"
        self.derived[name] = sql
        self.keys[key] = name


def guess_tables(groups: list[FileGroup]) -> tuple[list[Guess], list[FileGroup]]:
    """`[nodes]` and `[edges]`, or one of them, and the groups that neither uses."""
    others = [groups[0], *(g for g in groups[1:] if not words(g.pattern) & set(CASE_FILE.split()))]
    edges = next(filter(None, map(_transfers, others)), None)
    nodes = _accounts([group for group in others if not edges or group is not edges.group], edges)
    drafts = [draft for draft in (nodes, edges) if draft]
    spare = [group for group in groups if all(group is not draft.group for draft in drafts)]
    cases = _add_label(drafts, spare)
    if edges and not nodes and "label" not in edges.keys:
        for group in spare:
            if nodes := _accounts_of_cases(edges, group):
                drafts, cases = [nodes, edges], group
                break
    if not any("label" in draft.keys for draft in drafts):
        drafts[-1].remarks.append("No labels were found. Name their column with `label`.")
    return drafts, [group for group in spare if group is not cases]


def _transfers(group: FileGroup) -> Guess | None:
    """The group as `[edges]`, if its rows have two parties."""
    draft = Guess("edges", group)
    payers, payees = group.named(PAYER, NOT_AN_END), group.named(PAYEE, NOT_AN_END)
    parties = group.named(OTHER_PARTY, NOT_AN_END)
    accounts = group.named(ACCOUNT, f"{NOT_AN_END} {OTHER_PARTY}")
    parties.sort(key=lambda name: "name" in words(name))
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
        _statement(draft, *draft.parties)
    else:
        draft.keys |= {"source": draft.parties[0], "target": draft.parties[1]}
    for key, side in (("source-site", PAYER), ("target-site", PAYEE)):
        draft.keys[key] = group.claim(n for n in group.named(BANK) if n in group.named(side))
    draft.keys["time"] = _time(group)
    if "amount" not in draft.keys:
        draft.keys["amount"] = group.claim(n for n in group.named(AMOUNT) if group.holds(n, NUMBER))
    if "id" not in draft.keys:
        draft.keys["id"] = group.claim(filter(group.is_unique, group.named(REFERENCE, AMOUNT)))
    return draft


def _statement(draft: Guess, account: str, party: str) -> None:
    """Turn rows of (account, counterparty, money out or in) into payer and payee."""
    group = draft.group
    debit = [n for n in group.named("debit withdrawal withdrawals out") if group.holds(n, NUMBER)]
    credit = [n for n in group.named("credit deposit deposits in") if group.holds(n, NUMBER)]
    amounts = [name for name in group.named(AMOUNT) if group.holds(name, NUMBER)]
    direction = group.claim(
        name
        for name in group.free
        if (found := {cell.lower() for cell in group.sample(name)})
        and found <= DEBIT_WORDS | CREDIT_WORDS
    )
    amount = None
    if debit and credit:
        group.claimed |= {debit[0], credit[0]}
        outgoing = f"regexp_matches({_cell(debit[0])}, '[1-9]')"  # neither empty nor 0.00
        amount = f"if({outgoing}, {_cell(debit[0])}, {_cell(credit[0])})"
    elif direction:
        outgoing = f"lower({_cell(direction)}) in ({', '.join(map(sql_text, sorted(DEBIT_WORDS)))})"
    else:
        outgoing = f"regexp_matches({_cell(amounts[0])}, '[-−(]')" if amounts else "true"
        if not amounts or not any(re.search("[-−(]", cell) for cell in group.sample(amounts[0])):
            draft.remarks.append(f"No column tells debits from credits: {account} always pays.")
            outgoing = "true"
    if amount is None and group.claim(amounts):
        amount = _cell(amounts[0])
    payer = f"if({outgoing}, {_cell(account)}, {_cell(party)})"
    payee = f"if({outgoing}, {_cell(party)}, {_cell(account)})"
    draft.derive("source", "payer", payer)
    draft.derive("target", "payee", payee)
    if amount:
        draft.derive("amount", "moved", f"regexp_replace({amount}, '^[-−(]|[-)]$', '', 'g')")
    draft.remarks.append("A statement: on a debit the account pays, and on a credit it is paid.")
    rows = group.cells.num_rows
    draft.keys["id"] = reference = group.claim(
        name
        for name in group.named(REFERENCE, f"{AMOUNT} date time")
        if not group.cells[name].null_count and 2 * len(group.values(name)) >= rows
    )
    if reference:
        draft.filters.append(
            f"qualify row_number() over (partition by {_cell(reference)}, {payer}, {payee}\n"
            f"    order by {_cell(account)} = {payer} desc) = 1"
        )
        draft.remarks.append(
            f"A transfer between two own accounts, listed twice under one {reference}, counts once."
        )


def _accounts(groups: list[FileGroup], edges: Guess | None) -> Guess | None:
    """The first group with a row for each account, or the largest if there are no transfers."""
    for group in groups:
        if edges:
            key = group.key_into(_ends(edges)) or next(iter(group.named(ACCOUNT)), None)
        else:
            key = next(filter(group.is_unique, group.named(f"{REFERENCE} {ACCOUNT}", AMOUNT)), None)
        if not edges or (key and group.is_unique(key)):
            group.claim([key] if key else [])
            return Guess("nodes", group, {"id": key, "time": _time(group)})
    return None


def _accounts_of_cases(edges: Guess, cases: FileGroup) -> Guess | None:
    """Where cases name accounts but no file lists them, the accounts are the transfers' ends."""
    key = cases.key_into(_ends(edges))
    if not key:
        return None
    pattern = edges.group.pattern
    ends = [f"select {_name(end)} as account from {sql_text(pattern)}" for end in edges.parties]
    group = FileGroup(pattern, pa.table({"account": _ends(edges)}), {"account"})
    draft = Guess("nodes", group, {"id": "account"}, rows="(" + "\n    union ".join(ends) + ")")
    _join_cases(draft, "account", cases, key)
    draft.filters.append("where t.account is not null")
    return draft


def _ends(edges: Guess) -> pa.Array:
    return pa.concat_arrays([edges.group.values(name) for name in edges.parties])


def _time(group: FileGroup) -> str | None:
    hinted = group.named(TIME, f"{LABEL} birth dob closed confirmed")
    return group.claim(
        [name for name in hinted if group.holds(name, DATE)]
        + [name for name in hinted if group.holds(name, NUMBER)]
    )


def _add_label(drafts: list[Guess], spare: list[FileGroup]) -> FileGroup | None:
    """Find the labels in a table, or else in a case file, which is then returned."""
    for draft in reversed(drafts):
        if label := draft.group.claim(filter(draft.group.answers, draft.group.named(LABEL))):
            draft.keys["label"] = label
            return None
    for cases in spare:
        for draft in reversed(drafts):
            own_id = draft.keys.get("id")
            if own_id and (key := cases.key_into(draft.group.values(own_id))):
                _join_cases(draft, own_id, cases, key)
                return cases
    return None


def _join_cases(draft: Guess, own_id: str, cases: FileGroup, key: str) -> None:
    cases.claim([key])
    label = cases.claim(filter(cases.answers, cases.named(f"{LABEL} confirmed")))
    known = cases.claim(name for name in cases.free if cases.holds(name, DATE))
    taken = [f"{_name(key)} as id"]
    taken += [f"max({_name(label)}) as label"] if label else []
    taken += [f"min({_name(known)}) as known"] if known else []
    listed = f"select {', '.join(taken)} from {sql_text(cases.pattern)} group by {_name(key)}"
    draft.joins.append(f"left join ({listed}) c\n    on c.id = {_cell(own_id)}")
    if label and 0 in (cases.answers(label) or ()):
        draft.derive("label", "fraud", "c.label")
        draft.remarks.append(f"Rows that {cases.pattern} does not list are unlabelled.")
    else:
        draft.derive(
            "label", "fraud", "if(c.id is null, 'no', c.label)" if label else "c.id is not null"
        )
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


def _name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _cell(column: str) -> str:
    return f"t.{_name(column)}"
