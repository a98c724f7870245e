def large():
    return "x" * 5000
