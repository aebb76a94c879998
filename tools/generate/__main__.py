from tools.generate.reference import DOCS, PAGES

for page, write in PAGES.items():
    (DOCS / page).write_text(write())
