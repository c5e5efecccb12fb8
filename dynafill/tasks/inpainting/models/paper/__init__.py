"""`paper`: the model of Bešić and Valada. docs/paper.md lists the choices that the paper leaves open."""
