"""What a reader marks on a slide: outlines, rulers, decisions, nodes and deposits."""
