# What `npm run test:deploy` installs into .tools/checkov. Its Python packages conflict with moto's.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - checkov=3.2.489
