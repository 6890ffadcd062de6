site_name: anybatch
site_description: Turn samples into batches for NumPy, torch and JAX
use_directory_urls: false
exclude_docs: examples/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  anchors: warn
  omitted_files: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., adapters]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            filters: ["!^_[^_]", "!^__(?!call__|len__)"]

nav:
  - Tour: index.md
  - Batching:
      - rules.md
      - tables.md
      - nested.md
      - recipes.md
      - inputs.md
  - Frameworks:
      - frameworks.md
      - transformers.md
      - medical.md
  - Around the batch:
      - sampling.md
      - workers.md
      - diagnose.md
  - Reference:
      - speed.md
      - limits.md
      - api.md
      - architecture.md
