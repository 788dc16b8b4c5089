"""`python -m fedgat_app.cli`, the same as `fedgat`."""

from fedgat_app.cli import main

main()
