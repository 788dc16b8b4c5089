"""A federation of separate institutions: enrolment, services, and runs over the live link.

bank/, coordinator/   what runs at each party; neither imports the other
launcher.py           how both start their service's processes
link/                 the connection that carries a run's requests
identity/             keys, enrolment, and the build that a bank approves
"""

# How the services tell Flower's apps that they are deployed, and where their home is.
HOME_VARIABLE = "FEDGAT_COORDINATOR_HOME"
SOCKET_VARIABLE = "FEDGAT_LINK_SOCKET"
NODE_CONFIG_KEY = "fedgat-home"

# What `fedgat coordinator` puts in the run config, beside the settings.
OPTIONS_KEY = "run-options"  # a RunOptions, as JSON
WATCH_KEY = "watch"  # the folder of the Watch that follows the run
