"""All that rltrack does with MLflow. No other package imports it, or reads its database.

store          which store is in use, a client for it, and the links from folders to its runs
embedded       the home folder's SQLite store, and all SQL
client         a client that does not retry: the one place that patches MLflow
reserved_tags  the tags that MLflow itself defines; rltrack's are in core/tags.py
logger         the `mlflow` logger, which also uses description, images, models and valid_keys
reader         a run's record, read from MLflow alone
runs           the name, tags, note, status and deletion of logged runs, for `sync`
purge          deleting runs for good, for `gc`
ui             the server and the saved views, for `ui`
served_policy  the code that is copied into each logged model

Importing MLflow takes seconds, and must follow `store.configure_mlflow`, so functions import it.
"""
