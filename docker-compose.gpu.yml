# Gives the banks the machine's NVIDIA GPUs:
#
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build

x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  ledger: # it builds the banks' image
    build:
      context: .
      args:
        DEVICE: cuda
  bank-01: *gpu
  bank-02: *gpu
  bank-03: *gpu
  bank-04: *gpu
  bank-05: *gpu
