"""The lab notebook: finding, labelling, handing over and removing runs."""
