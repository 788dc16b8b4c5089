"""`fedgat partition`: a public data set, cut into site folders."""
