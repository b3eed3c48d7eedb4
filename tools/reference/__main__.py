from tools.reference.page import PAGE, page

PAGE.write_text(page())
