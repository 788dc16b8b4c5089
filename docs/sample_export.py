"""Write the tutorial's invented export: monthly statements, accounts and confirmed cases.

python docs/sample_export.py FOLDER
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from fedgat_app.data.generate import LABEL, generate_sites
from fedgat_app.errors import FedGATError
from fedgat_app.storage.staged import staged

NEXT_MONTH = "2025-06"


def statement_rows(transfers: pd.DataFrame, accounts: pd.Series) -> pd.DataFrame:
    """A debit for the payer and a credit for the payee, where each is one of the bank's own."""
    debits = transfers.rename(columns={"payer": "account", "payee": "counterparty"})
    credits = transfers.rename(columns={"payee": "account", "payer": "counterparty"})
    rows = pd.concat([debits.assign(debit=debits.amount), credits.assign(credit=credits.amount)])
    rows = rows[rows["account"].isin(accounts)].sort_values(["booked", "ref"])
    return rows[["ref", "booked", "account", "counterparty", "debit", "credit", "channel"]]


def write_export(out: Path) -> None:
    with TemporaryDirectory() as scratch:
        generate_sites(Path(scratch), banks=1, accounts=4000, transfers=12_000, label="transfers")
        accounts, transfers = (
            pd.read_csv(Path(scratch, "bank-01", f"{name}.csv"), dtype=str)
            for name in ("accounts", "transfers")
        )
    transfers["ref"] = "T" + transfers["ref"].str.zfill(6)
    frauds = transfers[transfers[LABEL] == "1"]
    confirmed = pd.to_datetime(frauds["booked"]) + pd.Timedelta(days=5)
    cases = frauds[["ref"]].assign(confirmed=confirmed.dt.date)
    rows = statement_rows(transfers, accounts["account"])

    with staged(out) as folder:
        now, later = folder / "my-bank", folder / "june"
        now.mkdir()
        later.mkdir()
        accounts.to_csv(now / "accounts.csv", index=False)
        cases[frauds["booked"] < NEXT_MONTH].to_csv(now / "cases.csv", index=False)
        cases.to_csv(later / "cases.csv", index=False)
        for month, statement in rows.groupby(rows["booked"].str[:7]):
            where = now if month < NEXT_MONTH else later
            statement.to_csv(where / f"statement-{month}.csv", index=False)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        write_export(Path(sys.argv[1]))
    except FedGATError as error:
        sys.exit(str(error))
