def build(page, tab):
    pass
