"""The patterns of lost time. Each file takes some out of a `Ledger`, in the order given here."""
