"""Why a row is an alert: reasons as data, which become words only when printed."""
