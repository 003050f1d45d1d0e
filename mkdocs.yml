site_name: hpclab
site_description: A CUDA course, and the PyTorch operator library that it builds
docs_dir: site_src
exclude_docs: /hooks/
use_directory_urls: false
watch: [README.md, hpclab, lessons]

# Where the project's git repository is. With it, the home page's notebook cell need not ask.
extra:
  repository: !ENV [HPCLAB_REPOSITORY, ""]

nav:
  - Home: index.md
  - Install: install.md
  - A learning path: path.md
  - Lessons: []  # hooks/notebooks.py adds each notebook
  - Guides:
      - Memory access: guides/memory.md
      - Reduction: guides/reduction.md
      - GEMM: guides/gemm.md
      - FlashAttention: guides/flash_attention.md
      - CUDA 13 and Hopper: guides/hopper.md
      - Profiling: profiling.md
      - Quick reference: quick_reference.md
      - Things to play with: play.md
  - Speed: measurements.md
  - The library:
      - Operators: operators.md
      - Matrix products: products.md
      - Convolution and pooling: convolution.md
      - Attention: attention.md
      - Quantization: quantization.md
      - Models: models.md
  - Tools:
      - Your own kernels: kernels.md
      - The emulator: emulator.md
      - The inspector: inspector.md
      - Exercises: exercises.md
  - Reference:
      - Commands: commands.md
      - Operators: reference/operators.md
      - Modules and models: reference/nn.md
      - Runtime: reference/runtime.md
      - Course: reference/course.md
      - Device headers: reference/headers.md
      - Library kernels: reference/kernels.md
      - Glossary: glossary.md
      - Troubleshooting: troubleshooting.md
  - The project:
      - Architecture: architecture.md
      - Contributing: contributing.md

# In this order: each works on what the ones above it made.
hooks:
  - site_src/hooks/notebooks.py
  - site_src/hooks/reference.py
  - site_src/hooks/cuda_reference.py
  - site_src/hooks/figures.py
  - site_src/hooks/speed.py
  - site_src/hooks/links.py
  - site_src/hooks/maths.py

validation:
  omitted_files: warn
  links:  # hooks/links.py checks them, as it knows the files outside site_src too
    not_found: ignore
    unrecognized_links: ignore

theme:
  name: material
  font: false  # the reader's own fonts: a page loads nothing from another host
  icon:
    logo: material/memory
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.top, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      toggle: { icon: material/weather-night, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      toggle: { icon: material/weather-sunny, name: Switch to light mode }

extra_css: [assets/site.css]

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight:
      extend_pygments_lang: [{ name: cuda, lang: cpp }]
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
