"""Managing the runs of a home: listing, labelling, syncing, archiving and removing them."""
