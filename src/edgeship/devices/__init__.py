"""Putting bundles on devices.

copying.py    promoting a release, and bringing lagging boards up to date
rollout.py    deploying and rolling back: which steps, in what order
survey.py     listing and inspecting, which change nothing
verifying.py  verifying a release, unless that is on record
answers.py    running the live release on frames of the host's
real_frames.py  the frames that a release was verified on, kept in the project
speed_up.py   timing the float model beside a release
identity.py   whether a release is another project's
fleet.py      doing one of those on several hosts
client.py     the agent's steps, as the host calls them
transport/    starting the agent, over SSH or locally
bare/         a device without Python: its files and programs, through its shell
agent/        what runs on the device: its release store, and the executors that run a model
"""
