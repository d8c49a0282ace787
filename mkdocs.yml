site_name: napari-ufcmil
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
exclude_docs: "*.py"
markdown_extensions: [tables, fenced_code, toc]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - install.md
  - Reviewing:
      - viewer.md
      - guarantees.md
  - Training:
      - cohorts.md
      - training.md
      - annotations.md
      - features.md
      - cluster.md
      - comparison.md
  - Reference:
      - commands.md
      - python.md
      - slides.md
      - files.md
      - troubleshooting.md
  - Background:
      - method.md
      - performance.md
      - architecture.md
      - contributing.md
