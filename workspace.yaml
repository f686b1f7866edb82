load_from:
  - python_module:
      module_name: lifecycle_pipeline.definitions
      location_name: lifecycle
