"""The loop that joins the readers to the model, and all that it writes."""
