# What scripts/with-tools installs into .tools/ when the machine lacks it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nodejs=24.16.0
  - postgresql=17.10
