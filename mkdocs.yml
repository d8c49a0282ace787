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
  - For the pathologist:
      - viewer.md
      - cases.md
      - nodes.md
      - stains.md
      - guarantees.md
  - For the researcher:
      - training.md
      - cohorts.md
      - models.md
      - rules.md
  - Reference:
      - glossary.md
      - commands.md
      - python.md
      - files.md
      - slides.md
      - method.md
      - accuracy.md
      - performance.md
  - For the contributor:
      - contributing.md
      - architecture.md
