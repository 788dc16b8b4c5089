from fedgat_app.report.console import Table, _console, box


def print_table(title, headings, rows):
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for h in headings:
        table.add_column(h)
    for r in rows:
        table.add_row(*map(str, r))
    _console().print(title)
    _console().print(table)
