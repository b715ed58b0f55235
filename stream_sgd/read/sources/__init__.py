"""Where rows come from. `source.SourceSettings` says what each one must do."""
