"""Where rows come from. `source.Source` says what each one must do."""
