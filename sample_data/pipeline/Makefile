# Masks two corpora side by side. Try `make -j`, then edit projects.txt and try it again.
PREP ?= prep
PIPELINE = -p rules -p 'projects.py:Projects file=projects.txt'

all: out/corpus.masked.txt out/notes.masked.txt

vpath %.txt ..

out/%.masked.txt: %.txt Makefile | out
	$(PREP) run $< $(PIPELINE) --side-file out/$*.msgpack -o $@ --depfile out/$*.d

out:
	mkdir -p $@

clean:
	rm -rf out

# Written by prep: the plugin's code, and the files that it read.
-include $(wildcard out/*.d)

.PHONY: all clean
