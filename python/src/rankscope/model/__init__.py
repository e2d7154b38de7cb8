"""What a run means, defined once. docs/model.md lists the relations."""
