"""Decentralised actor-critic under attack, and ClippedGossip (Kandar and Baranwal)."""

from ppmarl.studies.gossip.study import GossipResult, GossipStudy

__all__ = ["GossipResult", "GossipStudy"]
