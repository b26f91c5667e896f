from seqviz.ui.shell.frame import system_page

system_page("Speculative")
