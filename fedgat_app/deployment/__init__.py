"""A federation of separate institutions: enrolment, services, and runs over the live link."""

# How the services tell Flower's apps that they are deployed, and where their home is.
HOME_VARIABLE, SOCKET_VARIABLE = "FEDGAT_COORDINATOR_HOME", "FEDGAT_LINK_SOCKET"
NODE_CONFIG_KEY = "fedgat-home"
ORDER_KEY, WATCH_KEY = "order", "watch"  # in the run config, beside the settings
