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
  - troubleshooting.md
  - glossary.md
  - For the pathologist:
      - viewer.md
      - lymph-node.md
      - teaching.md
      - cases.md
      - calibrating.md
      - guarantees.md
      - audit.md
  - For the researcher:
      - training.md
      - annotations.md
      - tuning.md
      - features.md
      - comparing.md
      - cluster.md
  - For the contributor:
      - contributing.md
      - architecture.md
  - Reference:
      - commands.md
      - python.md
      - window.md
      - slides.md
      - tissue.md
      - cohorts.md
      - models.md
      - rules.md
      - files.md
  - Method and measurements:
      - method.md
      - accuracy.md
      - comparison.md
      - performance.md
