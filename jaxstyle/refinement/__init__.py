"""Our own stage: a few dozen steps of descent turn a draft into brushwork."""
