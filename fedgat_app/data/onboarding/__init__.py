"""`fedgat init` and `fedgat check`: from raw exports to a site folder that can be trusted."""
