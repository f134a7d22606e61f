<?xml version="1.0" encoding="utf-8"?>
<!-- shop -->
<rows>
<row id="1" note="a &quot;b&#x4eac;"/>
<row id="2"><price unit="元">1.5</price><note><![CDATA[<x>]]>&amp;</note></row>
</rows>
