"""`mmda adapt`: from data and, if there is one, a model to an adapted model and a report."""
