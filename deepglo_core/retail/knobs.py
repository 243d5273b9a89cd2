V = {}
def K(name, default):
    return V.get(name, default)
